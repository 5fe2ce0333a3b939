//! Follows one request from its charge to its end, and then reports it.

use std::time::{Duration, Instant};

use greenroom_access::{Accounting, CallDetails, CallGuard, RequestPermit, Settlement};
use greenroom_actors::Request;
use greenroom_net::CallError;
use greenroom_protocol::{Json, era, jsonrpc};
use greenroom_telemetry::{CallOutcome, CallRecord, SpanDetails, Trace, Upstream, excerpt};

use super::builtin::wrapped_name;
use super::error::McpError;
use super::road::{self, Answer, Trip};
use crate::service::McpService;

pub struct Receipt(CallGuard<Details>);

/// What an MCP call adds to its record when it ends.
struct Details {
    span: Option<Box<(Trace, SpanDetails)>>,
    /// When the request went to its server, for the span.
    sent: Option<Instant>,
    arguments: Option<Json>,
}

impl CallDetails for Details {
    fn finish(&mut self, _: &mut CallRecord, began: Instant) -> Settlement {
        let mut span = self.span.take().map(|span| *span);
        let upstream = span.as_mut().and_then(|(_, details)| details.upstream.as_mut());
        if let Some((upstream, sent)) = upstream.zip(self.sent) {
            upstream.delay = sent.saturating_duration_since(began);
        }
        Settlement { usage: None, span, arguments: self.arguments.take() }
    }
}

impl Receipt {
    /// Also gives the request the trace context that its server is to see.
    pub fn open(trip: &Trip, id: &Json, request: &mut Request) -> Self {
        let (visit, settings) = (&trip.visit, trip.visit.gateway.telemetry.settings());
        let info = trip.caller.info.as_ref().and_then(Json::object).unwrap_or_default();
        let about_client = |key| info.string(key).map(|text| excerpt(&text));
        let [parent_key, _] = era::TRACE_CONTEXT;
        // A batch or a stream has one set of headers for many requests, so `_meta` comes first.
        if request.meta.get(parent_key).is_none() {
            for (key, value) in &visit.trace_context {
                request.meta.set(key, value.clone());
            }
        }
        let traced = settings.traces_url.is_some().then(|| {
            let trace = Trace::join(request.meta.string(parent_key).as_deref());
            request.meta.set(parent_key, Json::of(&trace.traceparent()));
            let details = SpanDetails {
                request_id: excerpt(id.string().as_deref().unwrap_or(id.text())),
                protocol_version: trip.version.map(Into::into),
                client_version: about_client("version"),
                session: trip.caller.session,
                upstream: None,
            };
            Box::new((trace, details))
        });
        let named = matches!(&*request.method, "tools/call" | "prompts/get");
        let label = road::known(&request.method).unwrap_or("(other)");
        let call = CallRecord {
            client: about_client("name"),
            tool: wrapped_name(trip.route(), &request.params)
                .or_else(|| request.params.string("name"))
                .filter(|_| named)
                .map(|name| excerpt(&name)),
            ..CallRecord::begin(
                visit.id.clone(),
                &visit.principal().account,
                &request.method,
                label,
            )
        };
        let tool_limits = trip.expected_limits(request);
        trip.journey.borrow_mut().tool_limits = tool_limits;
        let arguments =
            request.params.get("arguments").filter(|_| settings.audit_arguments).cloned();
        let &McpService { admission, quota, telemetry, .. } = visit.gateway;
        let details = Details { span: traced, sent: None, arguments };
        Self(CallGuard::begin(
            Accounting { admission, quota, telemetry },
            visit.principal().clone(),
            call,
            details,
        ))
    }

    /// Lets the request in, and counts it against every limit that applies.
    pub async fn charge(&mut self, trip: &Trip) -> Result<(), McpError> {
        self.0.admit().map_err(McpError::Overloaded)?;
        let tools = trip.journey.borrow().tool_limits.clone();
        Ok(self.0.charge(&tools, false).await?)
    }

    pub fn ticket(&self) -> Option<RequestPermit> {
        self.0.permit()
    }

    pub fn close(mut self, trip: &Trip, answer: &Answer) {
        let call = self.0.record();
        let journey = trip.journey.borrow();
        let server = journey.server.map(|server| &trip.route().servers[server]);

        call.server = server.map(|server| server.backend.name().clone());
        if let Some((name, listed)) = &journey.subject {
            (call.tool, call.labels.tool_is_listed) = (Some(excerpt(name)), *listed);
        }
        judge(call, answer);
        if let Some(veto) = journey.veto {
            (call.outcome, call.labels.refusal) = (CallOutcome::Refused, Some(veto.reason));
            call.error = Some(format!("denied at hook {}", veto.hook));
        }
        self.0.details.sent = journey.sent;
        if let Some(span) = &mut self.0.details.span {
            span.1.upstream = server.filter(|_| journey.sent.is_some()).map(|server| Upstream {
                delay: Duration::ZERO,
                protocol_version: server
                    .backend
                    .catalog(&trip.caller)
                    .and_then(|it| Some(it.hello.as_ref()?.version.clone())),
                remote: server.spec.is_remote(),
            });
        }
    }
}

fn judge(call: &mut CallRecord, answer: &Answer) {
    call.outcome = match answer {
        Ok(Ok(result)) if call.method == "tools/call" && road::is_tool_error(result) => {
            CallOutcome::ToolError
        }
        Ok(Ok(_)) => CallOutcome::Ok,
        Ok(Err(error)) => {
            // The server's own message may quote arguments or secrets, so only its code is kept.
            call.code = jsonrpc::error_code(error);
            call.error =
                Some(format!("the server answered with error {}", call.code.unwrap_or_default()));
            CallOutcome::Error
        }
        Err(McpError::Cancelled) => CallOutcome::Cancelled,
        Err(error) => {
            (call.code, call.error, call.labels.refusal) =
                (Some(error.code()), Some(excerpt(&error.to_string())), error.refusal());
            match error {
                McpError::Upstream { cause: CallError::TimedOut, .. } => CallOutcome::Timeout,
                _ if call.labels.refusal.is_some() => CallOutcome::Refused,
                _ => CallOutcome::Error,
            }
        }
    };
}
