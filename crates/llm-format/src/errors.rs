//! Writes and reads errors in the shape of each API.

use greenroom_protocol::Json;
use serde_json::Value;

use crate::json::{Raw, Value as _, Writer, nullable};
use crate::{Api, ApiFormat, Failure, Fault, apis};

/// Returns an error body, or a stream's error event, on which the format's SDK raises an exception.
pub fn body(
    format: ApiFormat,
    status: u16,
    message: &str,
    code: Option<&str>,
    param: Option<&str>,
) -> Json {
    let (openai, anthropic, gemini) = match status {
        401 => ("authentication_error", "authentication_error", "UNAUTHENTICATED"),
        402 => ("insufficient_quota", "billing_error", "FAILED_PRECONDITION"),
        403 => ("permission_error", "permission_error", "PERMISSION_DENIED"),
        404 => ("invalid_request_error", "not_found_error", "NOT_FOUND"),
        413 => ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
        429 => ("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
        408 | 504 => ("server_error", "timeout_error", "DEADLINE_EXCEEDED"),
        502 => ("server_error", "api_error", "UNAVAILABLE"),
        503 | 529 => ("server_error", "overloaded_error", "UNAVAILABLE"),
        500.. => ("server_error", "api_error", "INTERNAL"),
        _ => ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    };
    match format {
        ApiFormat::OpenAi => {
            let (param, code) = (nullable(param), nullable(code));
            let error = obj! { "message": message, "type": openai, "param": param, "code": code };
            obj! { "error": error }.into_json()
        }
        ApiFormat::Anthropic => {
            let error = obj! { "type": anthropic, "message": message };
            obj! { "type": "error", "error": error }.into_json()
        }
        ApiFormat::Gemini => {
            let error = obj! { "code": u64::from(status), "message": message, "status": gemini };
            obj! { "error": error }.into_json()
        }
    }
}

/// Returns the message in any provider's error body, including those of OpenAI-compatible servers.
pub fn message(body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    ["/error/message", "/0/error/message", "/message", "/error", "/detail"]
        .iter()
        .find_map(|pointer| body.pointer(pointer)?.as_str().filter(|message| !message.is_empty()))
        .map(str::to_owned)
}

impl Failure {
    /// Returns the status by which the clients of an API know this kind of failure.
    pub fn status_for(&self, entrance: Api) -> u16 {
        match self.fault {
            Fault::ContextOverflow => 400,
            // A client would send it again after any other of these.
            Fault::Request if self.status == 429 => 413,
            Fault::Request if self.status >= 500 => 400,
            Fault::Overloaded if entrance == Api::Messages => 529,
            Fault::Overloaded => 503,
            _ => self.status,
        }
    }

    /// Returns the message for a client. That of an overflow opens with the words of the API's own
    /// vendor, which agents look for before they compact.
    pub(crate) fn message_for(&self, entrance: Api) -> String {
        let opening = match entrance.format() {
            _ if self.fault != Fault::ContextOverflow => "",
            ApiFormat::OpenAi => "Your input exceeds the context window of this model",
            ApiFormat::Anthropic => "prompt is too long",
            ApiFormat::Gemini => {
                "The input token count exceeds the maximum number of tokens allowed"
            }
        };
        match &*self.message {
            "" if opening.is_empty() => {
                format!("the provider reported an error with status {}", self.status)
            }
            "" => opening.to_owned(),
            message if message.starts_with(opening) => message.to_owned(),
            message => format!("{opening}: {message}"),
        }
    }

    /// Returns the error's body for a client of this API.
    pub fn body(&self, entrance: Api) -> Json {
        let code = match self.fault {
            Fault::ContextOverflow => Some("context_length_exceeded"),
            Fault::Account => Some("insufficient_quota"),
            Fault::RateLimit => self.code.as_deref().or(Some("rate_limit_exceeded")),
            Fault::Model => Some("model_not_found"),
            _ => self.code.as_deref(),
        };
        let (status, message) = (self.status_for(entrance), self.message_for(entrance));
        body(entrance.format(), status, &message, code, self.param.as_deref())
    }

    /// Returns true if a request for a stream should get this failure as events, under a status of 200.
    /// Codex compacts only when `response.failed` tells it of an overflow.
    pub fn belongs_in_stream(&self, entrance: Api) -> bool {
        entrance == Api::Responses && self.fault == Fault::ContextOverflow
    }

    /// Appends the events that end a stream in which nothing has been sent.
    pub fn write_events(&self, entrance: Api, out: &mut Vec<u8>) {
        self.write_events_for(entrance, None, out);
    }

    /// Appends the events that end a stream which passes through. `response_id` is the id in its
    /// `response.created`, if it has had one.
    pub fn write_events_for(&self, entrance: Api, response_id: Option<&str>, out: &mut Vec<u8>) {
        let mut events = Writer::default();
        match entrance {
            Api::Responses => apis::responses::write_failure(self, response_id, &mut events),
            _ => self.write_event(entrance, &mut events),
        }
        events.drain_into(out);
    }

    /// Writes the one event that ends a stream of any API but Responses.
    pub(crate) fn write_event(&self, entrance: Api, out: &mut Writer) {
        let body = self.body(entrance);
        match entrance {
            // Google sends it outside any event, and its SDK for JavaScript notices it only there.
            Api::Gemini => Raw(&format!("{}\n", body.text())).write(out),
            _ => out.event((entrance == Api::Messages).then_some("error"), Raw(body.text())),
        }
    }
}
