//! Reads the tools of a chat request, and the rule for choosing among them.

use std::collections::HashSet;

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};

use crate::InvalidParameter;
use crate::params::Params;

/// The tools that a model may call, and how it is to choose.
pub struct Tools {
    pub list: Vec<Tool>,
    /// The `tool_choice`. It is None when there is nothing to choose from.
    pub choice: Option<ToolChoice>,
    /// True if calls are possible, and at most one is wanted.
    pub one_call: bool,
}

/// A function that the model may call.
pub struct Tool {
    pub name: ByteString,
    pub description: Option<ByteString>,
    pub schema: Option<Object>,
    pub strict: bool,
    pub cache: Option<Json>,
}

/// The `tool_choice` of a request.
#[derive(PartialEq)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    Named(ByteString),
}

impl Tools {
    /// Reads `tools`, `tool_choice` and `parallel_tool_calls`.
    pub fn read(params: &Params) -> Result<Self, InvalidParameter> {
        let mut list = params.children("tools")?.iter().map(read_tool).collect::<Result<_, _>>()?;
        let choice = read_choice(params, &mut list)?;
        let can_be_met = match &choice {
            Some(ToolChoice::Required) => !list.is_empty(),
            Some(ToolChoice::Named(name)) => list.iter().any(|tool| tool.name == name),
            Some(ToolChoice::Auto | ToolChoice::None) | None => true,
        };
        if !can_be_met {
            return Err(params.reject("tool_choice", "asks for a tool that is not in `tools`"));
        }
        let can_call = !list.is_empty() && choice != Some(ToolChoice::None);
        let one_call = params.flag("parallel_tool_calls")? == Some(false) && can_call;
        Ok(Self { choice: choice.filter(|_| !list.is_empty()), list, one_call })
    }
}

/// Returns the `function` of a tool, a call or a choice. No other type has a translation.
pub fn function(holder: &Params) -> Result<Params, InvalidParameter> {
    match holder.string("type")?.as_deref() {
        Some("function") | None => holder.required_child("function"),
        Some(_) => Err(holder.reject("type", "must be `function` for this model's provider")),
    }
}

fn read_tool(tool: &Params) -> Result<Tool, InvalidParameter> {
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

/// Reads `tool_choice`. An `allowed_tools` choice takes the other tools off the list.
fn read_choice(
    params: &Params,
    list: &mut Vec<Tool>,
) -> Result<Option<ToolChoice>, InvalidParameter> {
    let name = |holder: &Params| function(holder)?.required_string("name");
    let Some(choice) = params.raw("tool_choice") else { return Ok(None) };
    if !choice.is_object() {
        return read_mode(params, "tool_choice").map(Some);
    }
    let choice = params.required_child("tool_choice")?;
    let Some(allowed) = choice.child("allowed_tools")? else {
        return Ok(Some(ToolChoice::Named(name(&choice)?)));
    };
    let names = allowed.children("tools")?;
    let names = names.iter().map(name).collect::<Result<HashSet<_>, _>>()?;
    list.retain(|tool| names.contains(&tool.name));
    read_mode(&allowed, "mode").map(Some)
}

fn read_mode(params: &Params, key: &str) -> Result<ToolChoice, InvalidParameter> {
    match &*params.required_string(key)? {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" => Ok(ToolChoice::Required),
        _ => Err(params.reject(key, "must be auto, none or required")),
    }
}
