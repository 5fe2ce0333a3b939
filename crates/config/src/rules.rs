//! Which servers, tools and models a group may use.

use std::sync::Arc;

use greenroom_storage::{ToolLimit, Window};

use super::error::Result;
use super::field::Field;
use super::hooks::Hook;
use super::llm::Llm;
use super::pattern::{self, Pattern};
use super::table::Section;

#[derive(Clone)]
pub struct Rules {
    /// None allows every server.
    pub(crate) servers: Option<Vec<Pattern>>,
    /// None allows every tool that is not denied.
    pub(crate) tools: Option<Vec<ToolRule>>,
    pub(crate) denied_tools: Vec<ToolRule>,
    pub tool_search: bool,
    /// Listed in spite of `tool_search`.
    pub(crate) always_tools: Vec<ToolRule>,
    /// `provider/model`.
    pub search_model: Option<String>,
    /// None allows every model.
    pub(crate) models: Option<Vec<Pattern>>,
    pub file_transfer: bool,
    /// Only tools that are marked read-only.
    pub read_only: bool,
    pub tool_limits: Vec<(ToolGlobs, ToolLimit)>,
    /// The same for every group.
    pub hooks: Arc<[Hook]>,
    /// The lists as the operator wrote them, by key.
    pub written: Vec<(&'static str, Vec<String>)>,
}

impl Rules {
    pub fn everything() -> Self {
        Self {
            servers: None,
            tools: None,
            denied_tools: Vec::new(),
            tool_search: false,
            always_tools: Vec::new(),
            search_model: None,
            models: None,
            file_transfer: false,
            read_only: false,
            tool_limits: Vec::new(),
            hooks: Arc::default(),
            written: Vec::new(),
        }
    }

    /// Returns the rules that allow no server and no model.
    pub(super) fn nothing() -> Self {
        let written = vec![("mcpServers", Vec::new()), ("models", Vec::new())];
        Self { servers: Some(Vec::new()), models: Some(Vec::new()), written, ..Self::everything() }
    }

    pub fn allows_server(&self, server: &str) -> bool {
        self.servers.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name.matches(server)))
    }

    /// Returns true if `mcpServers` has the server's name, or a glob other than `*` that fits it.
    pub fn names_server(&self, server: &str) -> bool {
        let mut names = self.servers.iter().flatten();
        names.any(|name| !matches!(name, Pattern::Any) && name.matches(server))
    }

    /// `tool` is the server's own name for it. No tool of a forbidden server is allowed.
    pub fn allows_tool(&self, server: &str, tool: &str) -> bool {
        let matches = |rule: &ToolRule| rule.matches(server, tool);
        self.allows_server(server)
            && !self.denied_tools.iter().any(matches)
            && self.tools.as_ref().is_none_or(|allowed| allowed.iter().any(matches))
    }

    /// Whether `alwaysTools` names this tool or, with None, could name one of the server's.
    pub fn always_lists(&self, server: &str, tool: Option<&str>) -> bool {
        let mut rules = self.always_tools.iter().filter(|rule| rule.server.matches(server));
        rules.any(|rule| tool.is_none_or(|tool| rule.tool.matches(tool)))
    }

    /// `model` is `provider/model`.
    pub fn allows_model(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name.matches(model)))
    }

    /// Whether `tools` or `denyTools` could deny some tool of this server, or a limit or a hook apply.
    pub fn restricts_tools(&self, server: &str) -> bool {
        let allows_all =
            |rule: &ToolRule| matches!(rule.tool, Pattern::Any) && rule.server.matches(server);
        self.denied_tools.iter().any(|rule| rule.server.matches(server))
            || self.tools.as_ref().is_some_and(|allowed| !allowed.iter().any(allows_all))
            || self.tool_limits.iter().any(|(globs, _)| globs.touch(server))
            || self.hooks.iter().any(|hook| hook.tools.touch(server))
    }

    /// Warns of a rule that fits none of `servers`, since it is probably misspelt.
    pub(super) fn read(group: &Section, servers: &[&str], llm: &Llm) -> Result<Self> {
        let server_rules = |list: Field| list.list(|field| server_rule(field, servers));
        let tool_rules = |list: Field| ToolGlobs::read(list, servers).map(|globs| globs.rules);
        let model_rules =
            |list: Field| list.list(|field| pattern::of_models(field, &field.word()?));
        let written = |key| Some((key, group.field(key)?.words().ok()?));
        let tool_search = group.get("toolSearch", Field::flag)?.unwrap_or(false);
        let idle = ["alwaysTools", "toolSearchModel"].into_iter().filter(|_| !tool_search);
        for field in idle.filter_map(|key| group.field(key)) {
            field.warn(format!("`{}` does nothing without `toolSearch: true`", field.key));
        }
        Ok(Self {
            tool_search,
            always_tools: group.get("alwaysTools", tool_rules)?.unwrap_or_default(),
            search_model: super::search::model(group, llm)?,
            written: ["mcpServers", "tools", "denyTools", "alwaysTools", "models"]
                .into_iter()
                .filter_map(written)
                .collect(),
            tool_limits: group
                .get("toolLimits", |it| tool_limits(it, servers))?
                .unwrap_or_default(),
            hooks: Arc::default(),
            servers: allow_list(group, "mcpServers")?.map(server_rules).transpose()?,
            tools: allow_list(group, "tools")?.map(tool_rules).transpose()?,
            models: allow_list(group, "models")?.map(model_rules).transpose()?,
            read_only: group.get("readOnly", Field::flag)?.unwrap_or(false),
            denied_tools: group.get("denyTools", tool_rules)?.unwrap_or_default(),
            file_transfer: group.get("fileTransfer", Field::flag)?.unwrap_or(false),
        })
    }
}

#[derive(Clone)]
pub(crate) struct ToolRule {
    server: Pattern,
    tool: Pattern,
}

impl ToolRule {
    fn matches(&self, server: &str, tool: &str) -> bool {
        self.server.matches(server) && self.tool.matches(tool)
    }
}

/// Some tools, by `server/tool` globs.
#[derive(Clone)]
pub struct ToolGlobs {
    rules: Vec<ToolRule>,
    pub written: Vec<String>,
}

impl ToolGlobs {
    pub(super) fn all() -> Self {
        let rules = vec![ToolRule { server: Pattern::Any, tool: Pattern::Any }];
        Self { rules, written: vec!["*".into()] }
    }

    pub(super) fn read(list: Field, servers: &[&str]) -> Result<Self> {
        let rules = list.list(|field| tool_rule(field, &field.word()?, servers))?.concat();
        Ok(Self { rules, written: list.words()? })
    }

    pub fn matches(&self, server: &str, tool: &str) -> bool {
        self.rules.iter().any(|rule| rule.matches(server, tool))
    }

    fn touch(&self, server: &str) -> bool {
        self.rules.iter().any(|rule| rule.server.matches(server))
    }
}

fn tool_limits(field: Field, servers: &[&str]) -> Result<Vec<(ToolGlobs, ToolLimit)>> {
    let mut all = Vec::new();
    for entry in field.entries()? {
        let rules = tool_rule(Field { key: field.key, ..entry }, entry.key, servers)?;
        let globs = ToolGlobs { rules, written: vec![entry.key.into()] };
        let table = Section::new(entry, &["requestsPerMinute", "requestsPerDay"])?;
        for (key, window) in
            [("requestsPerMinute", Window::Minute), ("requestsPerDay", Window::Day)]
        {
            if let Some(most) = table.get(key, Field::number)? {
                all.push((globs.clone(), ToolLimit { tools: entry.key.into(), window, most }));
            }
        }
    }
    Ok(all)
}

/// A list whose items were all deleted must not come to mean "everything".
pub(super) fn allow_list<'a>(group: &Section<'a>, key: &str) -> Result<Option<Field<'a>>> {
    match group.written(key) {
        Some(field) if field.node.is_null() => {
            Err(field.error("has no value; write [] for none, or [\"*\"] for all"))
        }
        field => Ok(field),
    }
}

fn server_rule(field: Field, servers: &[&str]) -> Result<Pattern> {
    let text = field.word()?;
    let pattern = pattern::read(field, &text)?;
    warn_if_idle(field, &text, [&pattern], servers);
    Ok(pattern)
}

/// Either name may hold a `/`, so a rule has one reading for each of its slashes.
fn tool_rule(field: Field, text: &str, servers: &[&str]) -> Result<Vec<ToolRule>> {
    if text == "*" {
        return Ok(vec![ToolRule { server: Pattern::Any, tool: Pattern::Any }]);
    }
    if !text.contains('/') {
        return Err(field.error(format!(
            "takes `server/tool`; for `{text}` on every server, write `*/{text}`"
        )));
    }
    let reading = |(slash, _)| {
        let (server, tool) = (text[..slash].trim(), text[slash + 1..].trim());
        Some(ToolRule { server: Pattern::new(server)?, tool: Pattern::new(tool)? })
    };
    let readings: Vec<_> = text.match_indices('/').filter_map(reading).collect();
    if readings.is_empty() {
        return Err(field.error(format!("has `{text}`, which is not a valid `server/tool` glob")));
    }
    warn_if_idle(field, text, readings.iter().map(|rule| &rule.server), servers);
    Ok(readings)
}

fn warn_if_idle<'a>(
    field: Field,
    rule: &str,
    patterns: impl IntoIterator<Item = &'a Pattern>,
    servers: &[&str],
) {
    let fits = |pattern: &Pattern| {
        matches!(pattern, Pattern::Any) || servers.iter().any(|server| pattern.matches(server))
    };
    if !patterns.into_iter().any(fits) {
        field.warn(format!("`{rule}` in `{}` matches no server", field.key));
    }
}
