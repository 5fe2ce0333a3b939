//! Says what Bedrock's errors mean. Their statuses alone mislead: a 403 may be about one model, a
//! 400 about a quota, and a 424 is the model's own failure.

use actix_web::http::StatusCode;
use greenroom_llm_format::{Api, ApiFormat, Fault};
use serde_json::json;

use crate::platform::aws_events::exception_status;
use crate::platform::error::Refusal;
use crate::platform::transport::aws_error_type;

/// These phrases mark a `ValidationException` that any request for the model would get.
const ABOUT_THE_MODEL: [&str; 6] = [
    "model identifier is invalid",
    "on-demand throughput",
    "unsupported countries",
    "operation not allowed",
    "action doesn't support the model",
    "end of its life",
];
/// These phrases mark an `AccessDeniedException` that is about the credential.
const ABOUT_THE_KEY: [&str; 4] =
    ["api key", "bearer token", "authentication failed", "callwithbearertoken"];

fn fault(name: &str, message: &str) -> Option<Fault> {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|it| message.contains(it));
    Some(match name.trim_end_matches("Exception") {
        "UnrecognizedClient"
        | "InvalidSignature"
        | "IncompleteSignature"
        | "ExpiredToken"
        | "MissingAuthenticationToken" => Fault::Key,
        "AccessDenied" if says(&ABOUT_THE_KEY) => Fault::Key,
        "AccessDenied" if says(&["payment"]) => Fault::Account,
        "AccessDenied" if says(&["prompt caching"]) => Fault::Request,
        "AccessDenied" | "ResourceNotFound" => Fault::Model,
        "Validation" if says(&ABOUT_THE_MODEL) => Fault::Model,
        "Throttling" | "ServiceQuotaExceeded" => Fault::RateLimit,
        "ServiceUnavailable" | "ModelNotReady" => Fault::Overloaded,
        "ModelError" | "ModelTimeout" | "ModelStreamError" | "InternalServer" => Fault::Provider,
        _ => return None,
    })
}

/// Sets an error's fault, its usual status and its API's shape.
pub fn interpret(refusal: &mut Refusal, api: Option<Api>) {
    let (name, message) = (aws_error_type(refusal).to_owned(), refusal.message());
    refusal.fault = fault(&name, &message);
    let status = exception_status(&name).and_then(|it| StatusCode::from_u16(it).ok());
    let of_request = (refusal.fault == Some(Fault::Request)).then_some(StatusCode::BAD_REQUEST);
    refusal.status = status.or(of_request).unwrap_or(refusal.status);
    match api {
        Some(Api::Converse) => refusal.body = json!({"message": message}).to_string(),
        Some(_) => refusal.reshape(ApiFormat::Anthropic),
        None => refusal.reshape(ApiFormat::OpenAi),
    }
}
