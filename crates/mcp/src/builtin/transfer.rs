//! `greenroom_transfer`: copies a file between shared folders, past the model's context.

use greenroom_actors::{Event, Request};
use greenroom_net::transfer::Meter;
use greenroom_protocol::tunnel::files::{FileFault, Location, Progress};
use greenroom_protocol::{Json, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{arguments, text};
use crate::call::Inbox;
use crate::road::Trip;
use crate::tunnel::broker;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    from: String,
    to: String,
    overwrite: Option<bool>,
}

pub fn definition() -> Value {
    json!({
        "title": "Copy a file",
        "description": "Copies one file of any size between the shared folders of machines that are \
            attached to the gateway, without reading it into the conversation. Each side is \
            `slot:path`: the name of the attached server, and a path within its shared folder.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "from": {"type": "string", "description": "The file, such as laptop:report.pdf"},
                "to": {
                    "type": "string",
                    "description": "The copy, such as build:in/report.pdf. In a folder, or a path \
                        that ends in /, the file keeps its name. Missing folders are made.",
                },
                "overwrite": {
                    "type": "boolean",
                    "description": "Replace the destination if it exists",
                    "default": false,
                },
            },
            "required": ["from", "to"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": false, "destructiveHint": true, "openWorldHint": false},
    })
}

pub async fn call(trip: &Trip, request: &Request, inbox: &Inbox) -> Result<Value, String> {
    let Arguments { from, to, overwrite } = arguments(request)?;
    let location = |key, text| {
        Location::parse(text).map_err(explain)?.ok_or(format!("`{key}` must be `slot:path`"))
    };
    let (ends, meter) = ([location("from", &from)?, location("to", &to)?], Meter::default());
    if let Some(end) = ends.iter().find(|end| !trip.route().selects(&end.slot)) {
        return Err(explain(FileFault::NoSlot(greenroom_telemetry::excerpt(&end.slot))));
    }
    let visit = &trip.visit;
    let work = broker::copy(visit.gateway, &visit.pass, ends, overwrite == Some(true), &meter);
    let report = async |Progress { done, size }| {
        let params = Object::default().with("progress", Json::of(&done));
        inbox.tell(Event::Progress(params.with("total", Json::of(&size))));
    };
    let copied = meter.watch(work, report).await.map_err(explain)?;
    let summary =
        format!("Copied {} bytes to {} (sha256 {}).", copied.size, copied.to, copied.sha256);
    Ok(json!({"content": [text(summary)], "structuredContent": copied}))
}

fn explain(fault: FileFault) -> String {
    match fault {
        FileFault::Exists(_) => format!("{fault}; `overwrite: true` replaces it"),
        _ => fault.to_string(),
    }
}
