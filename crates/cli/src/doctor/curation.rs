//! Finds curation that does nothing. A misspelt rule leaves open what it was meant to close.

use greenroom_actors::Entry;
use greenroom_protocol::curation::Curation;

/// Returns a warning for each rule that matches nothing. `tools` must be all that the server lists.
pub fn unused_rules(curation: &Curation, tools: &[Entry]) -> Vec<String> {
    let no_tool = |rule: &str, key: &str| {
        format!("`{rule}` in `{key}` matches none of its tools, which go by its own names for them")
    };
    let allowed = curation.tools.iter().flatten().map(|glob| (glob, "tools"));
    let globs = allowed.chain(curation.denied.iter().map(|glob| (glob, "denyTools")));
    let unused = globs.filter(|(glob, _)| !tools.iter().any(|tool| glob.matches(&tool.key)));
    let mut warnings: Vec<_> = unused.map(|(glob, key)| no_tool(glob.text(), key)).collect();
    for (name, changes) in &curation.overrides {
        let Some(tool) = tools.iter().find(|tool| tool.key == *name) else {
            warnings.push(no_tool(name, "overrides"));
            continue;
        };
        let parameters = tool.definition.at(&["inputSchema", "properties"]);
        let Some(parameters) = parameters.and_then(|all| all.object()) else { continue };
        let unknown = changes.arguments.iter().filter(|(key, _)| parameters.get(key).is_none());
        warnings
            .extend(unknown.map(|(key, _)| format!("`{name}` has no parameter `{key}` to fix")));
    }
    warnings
}
