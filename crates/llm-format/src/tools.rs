//! Turns a request's tools into plain functions, and finds the client's tool again when one is called.

use std::collections::{HashMap, HashSet};

use crate::codec::Capabilities;
use crate::json::{Parsed, Text};
use crate::losses::{Losses, Parameter};
use crate::names::function_name;
use crate::request::{Block, Request, ToolChoice, ToolKind, ToolName};

/// A tool as the client knows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientTool {
    pub name: ToolName<'static>,
    pub kind: ToolKind,
}

/// The client's tools, by the names of the functions that stand for them.
#[derive(Default)]
pub struct ToolTable {
    /// Only the tools that the provider knows by another name or kind are here.
    changed: HashMap<String, ClientTool>,
    /// The functions that may be called, if the provider was sent more than those.
    allowed: Option<Vec<String>>,
}

impl ToolTable {
    /// Renames the tools of a request, and checks its choice among them.
    pub fn normalise(
        request: &mut Request,
        capabilities: Capabilities,
        losses: &Losses,
    ) -> Parsed<Self> {
        let mut table = Self::default();
        let mut originals = HashMap::with_capacity(request.tools.len());
        let mut clash = None;
        request.tools.retain_mut(|tool| {
            let original = tool.name.clone();
            flatten(&mut tool.name);
            if let Some(first) = originals.get(&tool.name.name) {
                clash = clash.take().or((*first != original).then(|| tool.name.name.clone()));
                return false;
            }
            if original != tool.name || tool.kind != ToolKind::Function {
                let name = ToolName {
                    namespace: original.namespace.clone().map(Text::into_owned),
                    name: original.name.clone().into_owned(),
                };
                table
                    .changed
                    .insert(tool.name.name.as_str().into(), ClientTool { name, kind: tool.kind });
            }
            originals.insert(tool.name.name.clone(), original);
            true
        });
        if let Some(name) = clash {
            let problem = format!("has two tools that would both be called {}", name.as_str());
            return Err(losses.reject(Parameter::Tools, &problem));
        }
        for block in request.messages.iter_mut().flat_map(|message| &mut message.blocks) {
            if let Block::Call(call) = block {
                flatten(&mut call.name);
            }
        }
        table.restrict(request, capabilities);
        let can_be_met = match &mut request.tool_choice {
            Some(ToolChoice::Required) => !request.tools.is_empty(),
            Some(ToolChoice::Named(name)) => {
                flatten(name);
                request.tools.iter().any(|tool| tool.name == *name)
            }
            Some(ToolChoice::Auto | ToolChoice::None) | None => true,
        };
        if !can_be_met {
            return Err(
                losses.reject(Parameter::ToolChoice, "asks for a tool that is not in `tools`")
            );
        }
        request.tool_choice.take_if(|_| request.tools.is_empty());
        request.one_call &=
            !request.tools.is_empty() && request.tool_choice != Some(ToolChoice::None);
        Ok(table)
    }

    /// Limits the turn to the allowed tools. The others are left out, unless that would void the
    /// model's signatures.
    fn restrict(&mut self, request: &mut Request, capabilities: Capabilities) {
        let Some(mut allowed) = request.allowed_tools.take() else { return };
        allowed.iter_mut().for_each(flatten);
        let allowed: HashSet<_> = allowed.into_iter().collect();
        let names =
            request.tools.iter().map(|tool| &tool.name).filter(|name| allowed.contains(name));
        let names: Vec<_> = names.map(|it| it.name.as_str().to_owned()).collect();
        if !capabilities.binds_reasoning || (names.is_empty() && request.forces_a_call()) {
            request.tools.retain(|tool| allowed.contains(&tool.name));
        } else if names.is_empty() {
            request.tool_choice = Some(ToolChoice::None);
        } else if let ([only], true) = (&names[..], request.forces_a_call()) {
            request.tool_choice = Some(ToolChoice::Named(Text::escaped(only.clone()).into()));
        } else if names.len() < request.tools.len() {
            self.allowed = Some(names);
        }
    }

    /// Returns the instruction that tells the model which of its tools it may call.
    pub fn instruction(&self) -> Option<Text<'static>> {
        let names = self.allowed.as_ref()?.join(", ");
        Some(Text::escaped(format!("In your next reply, call no tools other than these: {names}.")))
    }

    /// Returns the tool for a function that the model called, or None if the request forbade it.
    pub fn find(&self, function: Text) -> Option<ClientTool> {
        if self
            .allowed
            .as_ref()
            .is_some_and(|names| !names.iter().any(|it| it == function.as_str()))
        {
            return None;
        }
        let changed = self.changed.get(function.as_str()).cloned();
        Some(changed.unwrap_or_else(|| ClientTool {
            name: function.into_owned().into(),
            kind: ToolKind::Function,
        }))
    }
}

fn flatten(name: &mut ToolName) {
    if let Some(function) = function_name(name) {
        *name = Text::escaped(function).into();
    }
}
