//! `call_tool`: becomes the ordinary call that it wraps, and goes down the same road. All else in the
//! request, such as answers to questions, stays and so belongs to the inner tool.

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};
use serde_json::{Value, json};

use crate::call::Inbox;
use crate::error::McpError;
use crate::road::{Answer, Trip, failure};
use crate::route::Route;

pub const NAME: &str = "call_tool";

pub fn definition(read_only: bool) -> Value {
    json!({
        "title": "Run a tool",
        "description": "Runs a tool that search_tools has found, and gives its result.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The tool's name, exactly as found"},
                "arguments": {
                    "type": "object",
                    "description": "As the tool's inputSchema describes them",
                    "additionalProperties": true,
                },
            },
            "required": ["name"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": read_only},
    })
}

/// Models often write an object as a string of JSON, and nothing as null or as an empty string.
fn object(given: Option<&Json>) -> Option<Json> {
    let Some(given) = given.filter(|it| !it.is_null()) else { return Some(Json::EMPTY) };
    match given.string() {
        Some(text) if text.trim().is_empty() => Some(Json::EMPTY),
        Some(text) => Json::parse(&text.slice_ref(text.trim())).ok().map(|it| it.compact()),
        None => Some(given.clone()),
    }
    .filter(Json::is_object)
}

/// The inner tool's name and arguments.
fn inner_call(params: &Object) -> Result<(ByteString, Json), &'static str> {
    let outer = object(params.get("arguments")).and_then(|it| it.object()).unwrap_or_default();
    let name = outer.string("name").filter(|_| !outer.repeats("name"));
    let name = name.ok_or("call_tool needs one `name`, as a string")?;
    if name == NAME {
        return Err("call_tool cannot call itself; give the name of a tool from search_tools");
    }
    if outer.iter().any(|(key, _)| key != "name" && key != "arguments") {
        return Err("call_tool takes `name` and `arguments`; put the tool's own in `arguments`");
    }
    Ok((name, object(outer.get("arguments")).ok_or("`arguments` must be a JSON object")?))
}

/// The tool that a `tools/call` with these params would run, if it is a call of `call_tool`.
pub fn wrapped_name(route: &Route, params: &Object) -> Option<ByteString> {
    let wraps = route.searches() && params.string("name").is_some_and(|name| name == NAME);
    if wraps { inner_call(params).ok().map(|(name, _)| name) } else { None }
}

pub async fn call(trip: &Trip, mut request: Request, inbox: &Inbox) -> Answer {
    let (name, arguments) = match inner_call(&request.params) {
        Ok(inner) => inner,
        Err(cause) => return Ok(Ok(failure(cause))),
    };
    request.params.set("name", Json::of(&name));
    request.params.set("arguments", arguments);
    {
        let mut journey = trip.journey.borrow_mut();
        (journey.wrapped, journey.subject) = (true, Some((name.clone(), false)));
    }
    match Box::pin(trip.call_named(Kind::Tools, request, inbox)).await {
        Err(unknown @ McpError::NoName { .. }) => {
            let (view, route) = (trip.indexed_view().await, trip.visit.route.clone());
            let suggest = move || {
                let near = view.index(&route).suggest(&name);
                let others = near.into_iter().filter(|other| **other != name);
                others.map(|other| &other[..]).collect::<Vec<&str>>().join(", ")
            };
            let near = tokio::task::spawn_blocking(suggest).await.unwrap_or_default();
            let hint = if near.is_empty() { near } else { format!(" Did you mean: {near}?") };
            Ok(Ok(failure(&format!("{unknown}.{hint} search_tools finds tools by what they do."))))
        }
        answer => answer,
    }
}
