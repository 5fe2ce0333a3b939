//! Judges whose fault a provider's error is. Providers disagree on statuses, so their codes and words
//! count too.
//!
//! A message may quote the request. So for a status that a request can cause, only a code or the start
//! of the message can put the blame on a key or an account, which every user shares.

use serde_json::Value;

/// An error of a model call, in no API's format.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// The provider's status, or the one that an error in its stream stands for.
    pub status: u16,
    pub fault: Fault,
    /// The provider's words, which may quote the prompt or a key. It is empty if there were none.
    pub message: String,
    pub code: Option<String>,
    pub param: Option<String>,
    /// The seconds to wait, if the body says.
    pub retry_after: Option<u64>,
}

/// What is to blame for an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This request is wrong, or is refused for what it says.
    Request,
    /// The prompt does not fit the model.
    ContextOverflow,
    /// The credential is dead or refused.
    Key,
    /// The account has no money or quota left.
    Account,
    /// The model does not exist, or the key may not use it.
    Model,
    /// The server has no such path.
    Route,
    RateLimit,
    Overloaded,
    /// The provider broke, or gave an answer that cannot be used.
    Provider,
}

#[rustfmt::skip]
const POLICY_CODES: &[&str] = &[
    "content_filter", "content_policy_violation", "invalid_prompt", "moderation_blocked",
    "cyber_policy", "bio_policy", "misalignment_policy_violation", "responsibleaipolicyviolation",
    "data_inspection_failed",
];
#[rustfmt::skip]
const KEY_CODES: &[&str] = &[
    "invalid_api_key", "authentication_error", "unauthenticated", "api_key_invalid",
    "api_key_expired", "api_key_service_blocked", "api_key_ip_address_blocked",
    "account_deactivated", "invalid_organization", "unrecognizedclientexception",
    "expiredtokenexception", "invalidsignatureexception",
];
#[rustfmt::skip]
const ACCOUNT_CODES: &[&str] = &[
    "insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active",
    "billing_disabled", "credit_balance_exhausted", "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded", "enforced_spend_limit_reached", "usage_limit_reached",
    "access_terminated", "exceeded_current_quota_error", "insufficient_balance", "arrearage",
    "consumer_suspended", "1113",
];
#[rustfmt::skip]
const MODEL_CODES: &[&str] = &[
    "model_not_found", "deploymentnotfound", "model_decommissioned", "invalid_model",
    "unknown_model", "model_not_available",
];
#[rustfmt::skip]
const KEY_OPENINGS: &[&str] = &[
    "api key not valid", "api key expired", "api key not found", "incorrect api key",
    "invalid api key", "this organization has been disabled",
];
#[rustfmt::skip]
const ACCOUNT_OPENINGS: &[&str] = &[
    "your credit balance is too low", "you have reached your specified", "insufficient balance",
    "insufficient credits", "your prepayment credits are depleted", "your project has exceeded its",
    "your billing account has exceeded", "user location is not supported",
    "gemini api free tier is not available",
];
#[rustfmt::skip]
const MODEL_OPENINGS: &[&str] = &[
    "the provided model identifier is invalid", "invocation of model id", "model not exist",
    "invalid model",
];
#[rustfmt::skip]
const OVERFLOW_WORDS: &[&str] = &[
    "context_length_exceeded", "exceed_context_size", "prompt is too long", "prompt too long",
    "input is too long", "exceeds the context window", "maximum context length",
    "exceed context limit", "exceeds the available context size", "context size has been exceeded",
    "context window exceeds", "exceeds the maximum number of tokens", "maximum prompt length",
    "too many input tokens", "reduce the length of the messages", "exceeded model token limit",
    "longer than the model's context", "longer than the maximum model length",
    "greater than the context length", "input tokens exceed", "exceeds the model's maximum context",
    "exceeds the context length", "input token count is",
    "length of all messages is too long",
];
/// The words of a 403 that is about one request.
#[rustfmt::skip]
const FORBIDDEN_REQUEST_WORDS: &[&str] = &[
    "moderation", "flagged", "guardrail", "content policy", "usage policy", "usage policies",
    "usage guidelines", "safety", "prompt injection", "request blocked", "have been blocked",
    "access the file", "cachedcontent",
];
/// The words of a 500 with which a local server refuses a prompt.
#[rustfmt::skip]
const PROMPT_WORDS: &[&str] = &[
    "jinja", "chat template", "roles must alternate", "failed to parse tool call",
    "failed to parse messages", "failed to parse tools", "input is not supported",
    "unsupported content", "unsupported param", "json.exception.parse_error",
    "schema conversion failed", "system message must be",
];

impl Failure {
    /// Makes an error of the gateway's own.
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        let (fault, message) = (fault_of_status(status), message.into());
        Self { status, fault, message, code: None, param: None, retry_after: None }
    }

    /// Reads any provider's error, whether or not it is JSON.
    pub fn read(status: u16, body: &[u8]) -> Self {
        Self::judge(Some(status), body)
    }

    /// Reads an error that came in a stream or under a status of 200.
    pub(crate) fn of_event(event: &str) -> Self {
        Self::judge(None, event.as_bytes())
    }

    fn judge(status: Option<u16>, body: &[u8]) -> Self {
        let root: Value = serde_json::from_slice(body).unwrap_or_default();
        let places = ["/error", "/0/error", "/response/error", "/choices/0/error", "/detail/error"];
        let error = places
            .iter()
            .find_map(|it| root.pointer(it).filter(|it| it.is_object()))
            .unwrap_or(&root);
        let string = |key: &str| error[key].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        let details = || error["details"].as_array().into_iter().flatten();
        let names = [
            &error["code"],
            &error["type"],
            &error["status"],
            &error["__type"],
            &error["details"]["error_code"],
        ];
        let codes = names.into_iter().chain(details().map(|detail| &detail["reason"]));
        let codes: Vec<String> = codes.filter_map(Value::as_str).map(str::to_lowercase).collect();
        let message = message(error, &root);
        let status = status.unwrap_or_else(|| status_of_event(error, &codes));
        let words = match root.is_null() {
            true => String::from_utf8_lossy(body).to_lowercase(),
            false => message.to_lowercase(),
        };
        let delay = details()
            .find_map(|it| it["retryDelay"].as_str()?.strip_suffix('s')?.parse::<f64>().ok());
        Self {
            status,
            fault: fault(status, &codes, &words),
            message,
            code: string("code"),
            param: string("param"),
            retry_after: delay.map(|seconds| seconds.ceil() as u64),
        }
    }
}

fn message(error: &Value, root: &Value) -> String {
    let places =
        [&error["message"], &error["Message"], &root["error"], &root["detail"], &root["message"]];
    let Some(message) = places.iter().find_map(|it| it.as_str().filter(|it| !it.is_empty())) else {
        // Servers in Python list what is wrong, and where.
        let problems = root["detail"].as_array().or(root["message"]["detail"].as_array());
        let problem = |it: &Value| Some(format!("{}: {}", it["loc"], it["msg"].as_str()?));
        return problems.into_iter().flatten().filter_map(problem).collect::<Vec<_>>().join("; ");
    };
    // OpenRouter keeps the words of the provider behind it apart from its own.
    match error["metadata"]["raw"].as_str() {
        Some(raw) => format!("{message}: {raw}"),
        None => message.to_owned(),
    }
}

fn status_of_event(error: &Value, codes: &[String]) -> u16 {
    let number = |key: &str| error[key].as_u64().or_else(|| error[key].as_str()?.parse().ok());
    let given = ["code", "status", "status_code"].into_iter().filter_map(number);
    if let Some(status) =
        given.filter_map(|it| u16::try_from(it).ok()).find(|it| (400..600).contains(it))
    {
        return status;
    }
    let of_code = |code: &str| match code {
        "rate_limit_exceeded"
        | "rate_limit_error"
        | "too_many_requests"
        | "resource_exhausted"
        | "throttlingexception" => Some(429),
        "overloaded_error" => Some(529),
        "server_is_overloaded"
        | "slow_down"
        | "no_capacity"
        | "unavailable"
        | "serviceunavailableexception" => Some(503),
        "timeout_error" | "deadline_exceeded" | "modeltimeoutexception" => Some(504),
        "permission_error" => Some(403),
        "request_too_large" => Some(413),
        "server_error" | "api_error" => Some(502),
        "context_length_exceeded" | "validationexception" => Some(400),
        _ if KEY_CODES.contains(&code) => Some(401),
        _ if ACCOUNT_CODES.contains(&code) => Some(402),
        _ if MODEL_CODES.contains(&code) || code == "not_found_error" => Some(404),
        _ if POLICY_CODES.contains(&code)
            || code.starts_with("invalid_")
            || code.contains("image") =>
        {
            Some(400)
        }
        _ => None,
    };
    codes.iter().find_map(|code| of_code(code)).unwrap_or(502)
}

fn fault(status: u16, codes: &[String], words: &str) -> Fault {
    let is_coded = |known: &[&str]| codes.iter().any(|code| known.contains(&&**code));
    let opens = |openings: &[&str]| openings.iter().any(|opening| words.starts_with(opening));
    let has = |some: &[&str]| some.iter().any(|word| words.contains(word));
    let is_overflow =
        has(OVERFLOW_WORDS) || is_coded(&["context_length_exceeded", "exceed_context_size_error"]);
    let names_a_model =
        has(&["model", "deployment"]) && !has(&["invalid url", "no route", "cannot post"]);
    match status {
        _ if is_coded(ACCOUNT_CODES) || opens(ACCOUNT_OPENINGS) => Fault::Account,
        _ if is_coded(POLICY_CODES) && !is_overflow => Fault::Request,
        _ if is_coded(MODEL_CODES) || opens(MODEL_OPENINGS) => Fault::Model,
        403 if has(FORBIDDEN_REQUEST_WORDS) => Fault::Request,
        _ if is_coded(KEY_CODES) || opens(KEY_OPENINGS) => Fault::Key,
        400 | 413 | 422 | 500 | 502 if is_overflow => Fault::ContextOverflow,
        400 if words.ends_with("is not a valid model id") => Fault::Model,
        403 if has(&["credit", "billing", "spending limit", "limit exceeded", "balance"]) => {
            Fault::Account
        }
        403 if names_a_model => Fault::Model,
        // These name something in the request, or a feature that it asks for.
        404 if has(&[
            "item with id",
            "previous response",
            "no endpoints found that",
            "file not found",
            "no such file",
        ]) =>
        {
            Fault::Request
        }
        404 if names_a_model || words.starts_with("no endpoints found") => Fault::Model,
        // This request alone is over the limit for a minute, so no wait will help.
        429 if words.starts_with("request too large") => Fault::Request,
        429 if has(&["overloaded"]) => Fault::Overloaded,
        500 if has(PROMPT_WORDS) => Fault::Request,
        _ => fault_of_status(status),
    }
}

fn fault_of_status(status: u16) -> Fault {
    match status {
        401 | 403 => Fault::Key,
        402 => Fault::Account,
        404 | 405 | 501 => Fault::Route,
        429 => Fault::RateLimit,
        498 | 503 | 529 => Fault::Overloaded,
        407 | 408 | 424 => Fault::Provider,
        400..=499 => Fault::Request,
        _ => Fault::Provider,
    }
}
