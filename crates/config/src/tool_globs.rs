//! Reads and matches the `server/tool` globs of rules, limits and hooks.

use super::error::Result;
use super::field::Field;
use super::pattern::Pattern;

/// A glob for a server's name, with a glob for the name of one of its tools.
#[derive(Clone)]
pub(crate) struct ToolRule {
    pub(crate) server: Pattern,
    pub(crate) tool: Pattern,
}

impl ToolRule {
    /// Returns true if both names match.
    pub(crate) fn matches(&self, server: &str, tool: &str) -> bool {
        self.server.matches(server) && self.tool.matches(tool)
    }
}

/// A set of tools, given by `server/tool` globs.
#[derive(Clone)]
pub struct ToolGlobs {
    pub(crate) rules: Vec<ToolRule>,
    pub written: Vec<String>,
}

impl ToolGlobs {
    /// Returns the set of every tool.
    pub(super) fn all() -> Self {
        let rules = vec![ToolRule { server: Pattern::Any, tool: Pattern::Any }];
        Self { rules, written: vec!["*".into()] }
    }

    /// Reads a list of globs.
    pub(super) fn read(list: Field, servers: &[&str]) -> Result<Self> {
        let rules = list.list(|field| tool_rule(field, &field.word()?, servers))?.concat();
        Ok(Self { rules, written: list.words()? })
    }

    /// Returns true if the tool is in the set.
    pub fn matches(&self, server: &str, tool: &str) -> bool {
        self.rules.iter().any(|rule| rule.matches(server, tool))
    }

    /// Returns true if some tool of this server could be in the set.
    pub(crate) fn may_match_server(&self, server: &str) -> bool {
        self.rules.iter().any(|rule| rule.server.matches(server))
    }
}

/// Reads a `server/tool` glob. Either name may hold a `/`, so it gives one rule for each of its
/// slashes.
pub(crate) fn tool_rule(field: Field, text: &str, servers: &[&str]) -> Result<Vec<ToolRule>> {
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
    warn_if_unmatched(field, text, readings.iter().map(|rule| &rule.server), servers);
    Ok(readings)
}

/// Warns if none of a rule's patterns matches any server.
pub(crate) fn warn_if_unmatched<'a>(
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
