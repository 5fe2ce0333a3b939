//! Runs `greenroom_transfer`.

use greenroom_actors::{Event, Request};
use greenroom_net::transfer::Meter;
use greenroom_protocol::tunnel::files::{FileFault, Location, Progress};
use greenroom_protocol::{Json, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::params::parse_arguments;
use super::results::text_content;
use crate::context::RequestContext;
use crate::inbox::Inbox;
use crate::tunnel::broker;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    from: String,
    to: String,
    overwrite: Option<bool>,
}

/// Copies the file, and reports its progress to `inbox`. The error is for the model.
pub async fn call(
    context: &RequestContext,
    request: &Request,
    inbox: &Inbox,
) -> Result<Value, String> {
    let Arguments { from, to, overwrite } = parse_arguments(request)?;
    let location = |key, text| {
        Location::parse(text).map_err(explain)?.ok_or(format!("`{key}` must be `slot:path`"))
    };
    let (ends, meter) = ([location("from", &from)?, location("to", &to)?], Meter::default());
    if let Some(end) = ends.iter().find(|end| !context.route().selects(&end.slot)) {
        return Err(explain(FileFault::NoSlot(greenroom_telemetry::excerpt(&end.slot))));
    }
    let http = &context.http;
    let work = broker::copy(http.service, &http.identity, ends, overwrite == Some(true), &meter);
    let report = async |Progress { done, size }| {
        let params = Object::default().with("progress", Json::of(&done));
        inbox.send(Event::Progress(params.with("total", Json::of(&size))));
    };
    let copied = meter.watch(work, report).await.map_err(explain)?;
    let summary =
        format!("Copied {} bytes to {} (sha256 {}).", copied.size, copied.to, copied.sha256);
    Ok(json!({"content": [text_content(summary)], "structuredContent": copied}))
}

fn explain(fault: FileFault) -> String {
    match fault {
        FileFault::Exists(_) => format!("{fault}; `overwrite: true` replaces it"),
        _ => fault.to_string(),
    }
}
