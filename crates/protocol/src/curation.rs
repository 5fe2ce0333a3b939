//! Decides which of a server's tools are offered, and in what form. Every rule goes by the server's
//! own name for a tool, so renaming one opens nothing.

use std::collections::BTreeMap;

use crate::pattern::Pattern;
use crate::{Json, Object};

/// The operator's rules for one server's tools.
#[derive(Clone, Default, PartialEq)]
pub struct Curation {
    /// The allowed tools. `None` allows every tool that is not denied.
    pub tools: Option<Vec<Pattern>>,
    pub denied: Vec<Pattern>,
    /// The denied tools by exact name, as MCP clients' configs have them.
    pub disabled: Vec<String>,
    pub read_only: Vec<String>,
    pub overrides: BTreeMap<String, Override>,
}

/// The operator's changes to one tool.
#[derive(Clone, Default, PartialEq)]
pub struct Override {
    pub name: Option<String>,
    pub description: Option<String>,
    /// The annotations that are laid over the server's own.
    pub annotations: Object,
    /// Fixed values, which callers neither see nor set.
    pub arguments: Object,
}

impl Curation {
    /// Returns true if the tool with this name is offered.
    pub fn allows(&self, tool: &str) -> bool {
        let matches = |pattern: &Pattern| pattern.matches(tool);
        !self.denied.iter().any(matches)
            && !self.disabled.iter().any(|name| name == tool)
            && self.tools.as_ref().is_none_or(|allowed| allowed.iter().any(matches))
    }

    /// Returns whether some tool may be denied, or must not be called as the server has it.
    pub fn restricts(&self) -> bool {
        let binds = |it: &Override| it.name.is_some() || !it.arguments.is_empty();
        !self.denied.is_empty()
            || !self.disabled.is_empty()
            || self.tools.as_ref().is_some_and(|allowed| !allowed.contains(&Pattern::Any))
            || self.overrides.values().any(binds)
    }

    /// Returns the name under which clients see a tool.
    pub fn shown_name<'a>(&'a self, tool: &'a str) -> &'a str {
        self.overrides.get(tool).and_then(|it| it.name.as_deref()).unwrap_or(tool)
    }

    /// Returns the server's own name for a tool that clients see as `shown`. A name that an
    /// override gives is that tool's, even if the server has another by it.
    pub fn own_name<'a>(&'a self, shown: &'a str) -> &'a str {
        let renamed = self.overrides.iter().find(|(_, it)| it.name.as_deref() == Some(shown));
        renamed.map_or(shown, |(own, _)| own)
    }

    /// Applies the operator's overrides to a tool's definition, all but the name.
    pub fn present(&self, tool: &str, definition: &mut Object) {
        if self.read_only.iter().any(|name| name == tool) {
            definition.edit("annotations", |all| all.set("readOnlyHint", Json::TRUE));
        }
        let Some(Override { description, annotations, arguments, .. }) = self.overrides.get(tool)
        else {
            return;
        };
        if let Some(text) = description {
            definition.set("description", Json::of(text));
        }
        if !annotations.is_empty() {
            definition.edit("annotations", |all| all.overlay(annotations));
        }
        if !arguments.is_empty() {
            definition.edit("inputSchema", |schema| hide(schema, arguments));
        }
    }

    /// Returns true if the tool is marked read-only, by the server or by the operator.
    pub fn is_read_only(&self, tool: &str, definition: &Json) -> bool {
        let mut definition = definition.object().unwrap_or_default();
        self.present(tool, &mut definition);
        definition.get("annotations").and_then(|all| all.at(&["readOnlyHint"])) == Some(Json::TRUE)
    }

    /// Puts the fixed arguments into the params of a call, in place of any that the caller gave.
    pub fn fix_arguments(&self, tool: &str, params: &mut Object) {
        if let Some(fixed) =
            self.overrides.get(tool).map(|it| &it.arguments).filter(|it| !it.is_empty())
        {
            params.edit("arguments", |arguments| arguments.overlay(fixed));
        }
    }
}

fn hide(schema: &mut Object, fixed: &Object) {
    let is_open = |name: &str| fixed.get(name).is_none();
    if schema.get("properties").is_some() {
        schema.edit("properties", |properties| properties.retain(is_open));
    }
    if let Some(mut required) = schema.get("required").and_then(Json::decode::<Vec<String>>) {
        required.retain(|name| is_open(name));
        schema.set("required", Json::of(&required));
    }
}
