//! Which servers, tools and models a group may use.

use super::error::Result;
use super::field::Field;
use super::pattern::{self, Pattern};
use super::table::Table;

#[derive(Clone)]
pub struct Rules {
    /// None allows every server.
    servers: Option<Vec<Pattern>>,
    /// None allows every tool that is not denied.
    tools: Option<Vec<ToolRule>>,
    denied_tools: Vec<ToolRule>,
    /// None allows every model.
    models: Option<Vec<Pattern>>,
    pub file_transfer: bool,
    /// Only tools that are marked read-only.
    pub read_only: bool,
    /// The lists as the operator wrote them, by key.
    pub written: Vec<(&'static str, Vec<String>)>,
}

impl Rules {
    pub fn everything() -> Self {
        Self {
            servers: None,
            tools: None,
            denied_tools: Vec::new(),
            models: None,
            file_transfer: false,
            read_only: false,
            written: Vec::new(),
        }
    }

    pub fn allows_server(&self, server: &str) -> bool {
        self.servers.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name.matches(server)))
    }

    /// `tool` is the server's own name for it. No tool of a forbidden server is allowed.
    pub fn allows_tool(&self, server: &str, tool: &str) -> bool {
        let matches = |rule: &ToolRule| rule.server.matches(server) && rule.tool.matches(tool);
        self.allows_server(server)
            && !self.denied_tools.iter().any(matches)
            && self.tools.as_ref().is_none_or(|allowed| allowed.iter().any(matches))
    }

    /// `model` is `provider/model`.
    pub fn allows_model(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name.matches(model)))
    }

    /// Whether `tools` or `denyTools` could deny some tool of this server.
    pub fn restricts_tools(&self, server: &str) -> bool {
        let allows_all =
            |rule: &ToolRule| matches!(rule.tool, Pattern::Any) && rule.server.matches(server);
        self.denied_tools.iter().any(|rule| rule.server.matches(server))
            || self.tools.as_ref().is_some_and(|allowed| !allowed.iter().any(allows_all))
    }

    /// Warns of a rule that fits none of `servers`, since it is probably misspelt.
    pub(super) fn read(group: &Table, servers: &[&str]) -> Result<Self> {
        let server_rules = |list: Field| list.list(|field| server_rule(field, servers));
        let tool_rules = |list: Field| Ok(list.list(|field| tool_rule(field, servers))?.concat());
        let model_rules =
            |list: Field| list.list(|field| pattern::of_models(field, &field.word()?));
        let written = |key| Some((key, group.field(key)?.words().ok()?));
        Ok(Self {
            written: ["mcpServers", "tools", "denyTools", "models"]
                .into_iter()
                .filter_map(written)
                .collect(),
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
struct ToolRule {
    server: Pattern,
    tool: Pattern,
}

/// A list whose items were all deleted must not come to mean "everything".
pub(super) fn allow_list<'a>(group: &Table<'a>, key: &str) -> Result<Option<Field<'a>>> {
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
fn tool_rule(field: Field, servers: &[&str]) -> Result<Vec<ToolRule>> {
    let text = field.word()?;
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
    warn_if_idle(field, &text, readings.iter().map(|rule| &rule.server), servers);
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
