//! Handles W3C trace context, and writes the spans of one request in OTLP's JSON form.
//!
//! A request has a server span, and a client span for its time upstream. Their attributes follow
//! OpenTelemetry's conventions for MCP.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::record::{CallOutcome, CallRecord};

const SERVER: u8 = 2;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

/// The ids and the start time of one request's spans.
pub struct Trace {
    id: u128,
    parent: Option<u64>,
    /// True if the spans are to be exported.
    pub sampled: bool,
    span: u64,
    upstream_span: u64,
    began: SystemTime,
}

/// What a span says beyond the record of its call.
#[derive(Default)]
pub struct SpanDetails {
    /// The JSON-RPC id of the request.
    pub request_id: String,
    pub protocol_version: Option<String>,
    pub client_version: Option<String>,
    /// The nonce of the request's session.
    pub session: Option<u128>,
    pub upstream: Option<Upstream>,
}

/// Describes the part of a call that a server worked on.
pub struct Upstream {
    /// How long after the request began it was sent on.
    pub delay: Duration,
    pub protocol_version: Option<String>,
    /// True if the server is reached over the network, and not through a pipe.
    pub remote: bool,
}

/// Returns the trace id, the parent span and the sampled flag of a valid `traceparent`.
fn parse(traceparent: &str) -> Option<(u128, u64, bool)> {
    let mut parts = traceparent.split('-');
    let mut number = |digits| {
        let part = parts.next().filter(|part| {
            part.len() == digits && part.bytes().all(|byte| byte.is_ascii_hexdigit())
        })?;
        u128::from_str_radix(part, 16).ok()
    };
    let (version, trace, parent, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
    (version != 0xff && trace != 0 && parent != 0).then_some((trace, parent as u64, flags & 1 == 1))
}

impl Trace {
    /// Joins the caller's trace, or begins one.
    pub fn join(traceparent: Option<&str>) -> Self {
        let given = traceparent.and_then(parse);
        Self {
            id: given.map_or_else(|| fastrand::u128(1..), |(id, ..)| id),
            parent: given.map(|(_, parent, _)| parent),
            sampled: given.is_none_or(|(.., sampled)| sampled),
            span: fastrand::u64(1..),
            upstream_span: fastrand::u64(1..),
            began: SystemTime::now(),
        }
    }

    /// Returns the `traceparent` to send to the server.
    pub fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.id, self.upstream_span, u8::from(self.sampled))
    }

    /// Returns the server span of a call, and its client span if it went upstream.
    pub fn spans(&self, call: &CallRecord, details: &SpanDetails) -> Vec<Value> {
        let (is_tool, is_prompt) = (call.method == "tools/call", call.method == "prompts/get");
        let code = call.code.map(|code| code.to_string());
        let error_type = match call.outcome {
            CallOutcome::Ok | CallOutcome::Cancelled => None,
            CallOutcome::ToolError => Some("tool_error"),
            CallOutcome::Error | CallOutcome::Timeout | CallOutcome::Refused => code.as_deref(),
        };
        let common = [
            ("mcp.method.name", Some(call.method.as_str())),
            ("gen_ai.operation.name", is_tool.then_some("execute_tool")),
            ("gen_ai.tool.name", call.tool.as_deref().filter(|_| is_tool)),
            ("gen_ai.prompt.name", call.tool.as_deref().filter(|_| is_prompt)),
            ("error.type", error_type),
            ("rpc.response.status_code", code.as_deref()),
            ("greenroom.server", call.server.as_deref()),
        ];
        let span = |id: u64, parent: Option<u64>, kind, delay, own: &[(&str, Option<&str>)]| {
            let nanos = |after: Duration| {
                (self.began + after)
                    .duration_since(UNIX_EPOCH)
                    .unwrap_or_default()
                    .as_nanos()
                    .to_string()
            };
            let target = call.tool.as_ref().filter(|_| call.labels.tool_is_listed);
            json!({
                "traceId": format!("{:032x}", self.id),
                "spanId": format!("{id:016x}"),
                "parentSpanId": parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
                "name": target.map_or(call.labels.method.into(), |target| format!("{} {target}", call.labels.method)),
                "kind": kind,
                "startTimeUnixNano": nanos(delay),
                "endTimeUnixNano": nanos(Duration::from_secs_f64(call.duration_ms / 1000.0).max(delay)),
                "attributes": attributes(common.iter().chain(own)),
                "status": error_type.map_or(json!({}), |_| json!({"code": ERROR, "message": call.error.as_deref().unwrap_or_default()})),
            })
        };
        // The session's real id is as good as a key, so its nonce stands for it.
        let (session, request) =
            (details.session.map(|nonce| format!("{nonce:032x}")), call.id.to_string());
        let served = [
            ("mcp.protocol.version", details.protocol_version.as_deref()),
            ("mcp.client.name", call.client.as_deref()),
            ("mcp.client.version", details.client_version.as_deref()),
            ("mcp.session.id", session.as_deref()),
            ("jsonrpc.request.id", Some(details.request_id.as_str())),
            ("network.transport", Some("tcp")),
            ("user.name", Some(greenroom_config::principal_id::subject(&call.principal))),
            ("greenroom.request_id", Some(request.as_str())),
        ];
        let upstream = details.upstream.as_ref().map(|upstream| {
            let transport = if upstream.remote { "tcp" } else { "pipe" };
            let sent = [
                ("mcp.protocol.version", upstream.protocol_version.as_deref()),
                ("network.transport", Some(transport)),
            ];
            span(self.upstream_span, Some(self.span), CLIENT, upstream.delay, &sent)
        });
        std::iter::once(span(self.span, self.parent, SERVER, Duration::ZERO, &served))
            .chain(upstream)
            .collect()
    }
}

/// Returns the pairs that have a value, as OTLP attributes.
pub fn attributes<'a>(pairs: impl Iterator<Item = &'a (&'a str, Option<&'a str>)>) -> Vec<Value> {
    pairs
        .filter_map(|(key, value)| Some(json!({"key": key, "value": {"stringValue": (*value)?}})))
        .collect()
}
