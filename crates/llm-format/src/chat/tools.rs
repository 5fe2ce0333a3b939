//! The tools of a chat request, and the rule for choosing among them.

use std::collections::HashSet;

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};

use crate::Rejected;
use crate::params::Params;

pub struct Tools {
    pub list: Vec<Tool>,
    /// Absent when there is nothing to choose from.
    pub choice: Option<Choice>,
    /// Whether calls are possible, and at most one is wanted.
    pub one_call: bool,
}

pub struct Tool {
    pub name: ByteString,
    pub description: Option<ByteString>,
    pub schema: Option<Object>,
    pub strict: bool,
    pub cache: Option<Json>,
}

#[derive(PartialEq)]
pub enum Choice {
    Auto,
    None,
    Required,
    Named(ByteString),
}

impl Tools {
    pub fn read(params: &Params) -> Result<Self, Rejected> {
        let mut list = params.children("tools")?.iter().map(read_tool).collect::<Result<_, _>>()?;
        let choice = read_choice(params, &mut list)?;
        let can_be_met = match &choice {
            Some(Choice::Required) => !list.is_empty(),
            Some(Choice::Named(name)) => list.iter().any(|tool| tool.name == name),
            Some(Choice::Auto | Choice::None) | None => true,
        };
        if !can_be_met {
            return Err(params.reject("tool_choice", "asks for a tool that is not in `tools`"));
        }
        let can_call = !list.is_empty() && choice != Some(Choice::None);
        let one_call = params.flag("parallel_tool_calls")? == Some(false) && can_call;
        Ok(Self { choice: choice.filter(|_| !list.is_empty()), list, one_call })
    }
}

/// The `function` of a tool, a call or a choice. No other type has a translation.
pub fn function(holder: &Params) -> Result<Params, Rejected> {
    match holder.string("type")?.as_deref() {
        Some("function") | None => holder.required_child("function"),
        Some(_) => Err(holder.reject("type", "must be `function` for this model's provider")),
    }
}

fn read_tool(tool: &Params) -> Result<Tool, Rejected> {
    let function = function(tool)?;
    let schema = function.child("parameters")?.map(|schema| schema.object);
    let mut schema = schema.filter(|schema| !schema.is_empty());
    if let Some(schema) = &mut schema {
        schema.set_default("type", Json::of("object"));
    }
    Ok(Tool {
        name: function.required_string("name")?,
        description: function.string("description")?.filter(|text| !text.is_empty()),
        schema,
        strict: function.flag("strict")?.unwrap_or(false),
        cache: tool.raw("cache_control").or_else(|| function.raw("cache_control")),
    })
}

/// An `allowed_tools` choice takes the other tools off the list.
fn read_choice(params: &Params, list: &mut Vec<Tool>) -> Result<Option<Choice>, Rejected> {
    let name = |holder: &Params| function(holder)?.required_string("name");
    let Some(choice) = params.raw("tool_choice") else { return Ok(None) };
    if !choice.is_object() {
        return read_mode(params, "tool_choice").map(Some);
    }
    let choice = params.required_child("tool_choice")?;
    let Some(allowed) = choice.child("allowed_tools")? else {
        return Ok(Some(Choice::Named(name(&choice)?)));
    };
    let names = allowed.children("tools")?;
    let names = names.iter().map(name).collect::<Result<HashSet<_>, _>>()?;
    list.retain(|tool| names.contains(&tool.name));
    read_mode(&allowed, "mode").map(Some)
}

fn read_mode(params: &Params, key: &str) -> Result<Choice, Rejected> {
    match &*params.required_string(key)? {
        "auto" => Ok(Choice::Auto),
        "none" => Ok(Choice::None),
        "required" => Ok(Choice::Required),
        _ => Err(params.reject(key, "must be auto, none or required")),
    }
}
