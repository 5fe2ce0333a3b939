//! `search_tools`: gives the definitions that a group with `toolSearch` is not listed.

use greenroom_actors::Request;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{arguments, text};
use crate::road::Trip;

const USUAL_LIMIT: usize = 5;
const HIGHEST_LIMIT: usize = 50;
const MAX_QUERY: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    query: String,
    limit: Option<Value>,
}

pub fn definition() -> Value {
    json!({
        "title": "Find tools",
        "description": "Finds tools for a task, among many that are not listed here. Gives their \
            full definitions, the best first; run one with call_tool. Search before you conclude \
            that something cannot be done. If nothing fits, try other words. After connecting to \
            a server or logging in to it, search again for its tools.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {
                    "type": "string",
                    "description": "The action, its object and the service if you know it, such \
                        as \"create issue github\"; or a tool's name",
                    "maxLength": MAX_QUERY,
                },
                "limit": {
                    "type": "integer",
                    "minimum": 1,
                    "maximum": HIGHEST_LIMIT,
                    "default": USUAL_LIMIT,
                },
            },
            "required": ["query"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })
}

/// Models also write 3 as 3.0, and as "3".
fn read_limit(given: &Value) -> Option<usize> {
    let number = given.as_f64().or_else(|| given.as_str()?.trim().parse().ok())?;
    (1..=HIGHEST_LIMIT).find(|limit| *limit as f64 == number)
}

pub async fn call(trip: &Trip, request: &Request) -> Result<Json, String> {
    let Arguments { query, limit } = arguments(request)?;
    let query = query.trim();
    if !(1..=MAX_QUERY).contains(&query.chars().count()) {
        return Err(format!("`query` must have from 1 to {MAX_QUERY} characters"));
    }
    let limit = limit.as_ref().map_or(Some(USUAL_LIMIT), read_limit);
    let limit =
        limit.ok_or_else(|| format!("`limit` must be a whole number from 1 to {HIGHEST_LIMIT}"))?;
    trip.settled_view().await;
    let (route, view) = (trip.route(), trip.indexed_view().await);
    let names = view.index(route).search(&trip.visit, query, limit).await;
    let definitions = names.into_iter().filter_map(|name| {
        let Some(listed) = view.table(route, Kind::Tools).get(name) else {
            let ours = route.builtins(Kind::Tools).iter().find(|tool| tool.name() == *name);
            return ours.map(|tool| tool.definition());
        };
        Some(view.definition(route, Kind::Tools, trip.era, name, listed))
    });
    let definitions: Vec<Json> = definitions.collect();
    let found = Object::default().with("tools", Json::array(&definitions)).to_json().compact();
    let content = Json::of(&[text(found.text().into())]);
    Ok(Object::default().with("content", content).with("structuredContent", found).to_json())
}
