//! Follows one request from its charge to its end, and then reports it.

use std::time::Instant;

use greenroom_actors::{CallError, Request};
use greenroom_protocol::{Json, era, jsonrpc};
use greenroom_storage::Bill;

use super::builtin::wrapped_name;
use super::error::McpError;
use super::road::{self, Answer, Trip};
use crate::access::Principal;
use crate::clock;
use crate::gateway::Ticket;
use crate::telemetry::{CallRecord, Ending, SpanDetails, Trace, Upstream, excerpt};

pub struct Receipt {
    call: CallRecord,
    began: Instant,
    traced: Option<Box<(Trace, SpanDetails)>>,
    arguments: Option<Json>,
    ticket: Option<Ticket>,
}

impl Receipt {
    /// Also gives the request the trace context that its server is to see.
    pub fn open(trip: &Trip, id: &Json, request: &mut Request) -> Self {
        let (visit, live) = (&trip.visit, trip.visit.gateway.live.load());
        let settings = &live.config.telemetry;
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
        Self { call, began: Instant::now(), traced, arguments, ticket: None }
    }

    /// Lets the request in, and counts it against every limit that applies.
    pub async fn charge(&mut self, trip: &Trip) -> Result<(), McpError> {
        let gateway = trip.visit.gateway;
        self.ticket = Some(gateway.admit().map_err(McpError::Overloaded)?);
        let Principal { account, limits, .. } = &**trip.visit.principal();
        let tools = trip.journey.borrow().tool_limits.clone();
        let bill = Bill { tools: &tools, ..Bill::request(account, limits) };
        Ok(gateway.counters.settle(bill, clock::now()).await?)
    }

    pub fn ticket(&self) -> Option<Ticket> {
        self.ticket.clone()
    }

    pub fn close(self, trip: &Trip, answer: &Answer) {
        let Self { mut call, began, traced, arguments, ticket: _ticket } = self;
        let journey = trip.journey.borrow();
        let server = journey.server.map(|server| &trip.route().servers[server]);
        call.duration_ms = began.elapsed().as_micros() as f64 / 1000.0;
        call.server = server.map(|server| server.backend.name().clone());
        if let Some((name, listed)) = &journey.subject {
            (call.tool, call.labels.tool_is_listed) = (Some(excerpt(name)), *listed);
        }
        judge(&mut call, answer);
        if let Some(veto) = journey.veto {
            (call.outcome, call.labels.refusal) = (Ending::Refused, Some(veto.reason));
            call.error = Some(format!("denied at hook {}", veto.hook));
        }
        let traced = traced.map(|traced| {
            let upstream = server.zip(journey.sent).map(|(server, sent)| Upstream {
                delay: sent.saturating_duration_since(began),
                protocol_version: server
                    .backend
                    .catalog(&trip.caller)
                    .and_then(|it| Some(it.hello.as_ref()?.version.clone())),
                remote: server.spec.is_remote(),
            });
            (traced.0, SpanDetails { upstream, ..traced.1 })
        });
        let gateway = trip.visit.gateway;
        gateway.telemetry.call_ended(
            &gateway.live.load().config.telemetry,
            call,
            traced,
            arguments,
        );
    }
}

fn judge(call: &mut CallRecord, answer: &Answer) {
    call.outcome = match answer {
        Ok(Ok(result)) if call.method == "tools/call" && road::is_tool_error(result) => {
            Ending::ToolError
        }
        Ok(Ok(_)) => Ending::Ok,
        Ok(Err(error)) => {
            // The server's own message may quote arguments or secrets, so only its code is kept.
            call.code = jsonrpc::error_code(error);
            call.error =
                Some(format!("the server answered with error {}", call.code.unwrap_or_default()));
            Ending::Error
        }
        Err(McpError::Cancelled) => Ending::Cancelled,
        Err(error) => {
            (call.code, call.error, call.labels.refusal) =
                (Some(error.code()), Some(excerpt(&error.to_string())), error.refusal());
            match error {
                McpError::Upstream { cause: CallError::TimedOut, .. } => Ending::Timeout,
                _ if call.labels.refusal.is_some() => Ending::Refused,
                _ => Ending::Error,
            }
        }
    };
}
