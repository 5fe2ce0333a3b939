//! Works out which operation a path asks for. A provider's key is shared, so its native route opens
//! only what can be metered or costs nothing, and what its `paths` name.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::Method;
use greenroom_llm_format::ApiFormat;
use percent_encoding::percent_decode_str;

use crate::error::LlmError;
use crate::provider::Provider;
use crate::registry::ProviderRegistry;

/// The operation that a request's method and path ask for.
pub struct Endpoint {
    /// The format that the client speaks.
    pub format: ApiFormat,
    /// The provider, if the request is on its native route.
    pub provider: Option<Arc<Provider>>,
    /// The version segment, if the client gave one.
    pub version: Option<&'static str>,
    /// The path below the version, as the client wrote it.
    pub path: String,
    pub operation: Operation,
    /// The name of the operation in records and metrics.
    pub name: &'static str,
}

/// The three things that the model routes do.
pub enum Operation {
    /// Runs a model, or counts tokens for one.
    Inference(InferenceKind),
    /// Lists the models, or describes one of them.
    Models(Option<String>),
    /// Forwards a path that the provider's `paths` opens.
    Passthrough,
}

/// The API that an inference request calls.
#[derive(Clone, PartialEq)]
pub enum InferenceKind {
    Chat,
    /// The older API for text, which streams as chat does.
    Completions,
    Embeddings,
    Images,
    Responses,
    /// Any other API whose JSON body names the model.
    Json,
    /// An API whose multipart body names the model.
    Form,
    /// An API that counts tokens, and uses none.
    Count,
    /// One of Gemini's methods, which name the model in the path.
    GeminiMethod {
        model: String,
        verb: &'static str,
    },
}

impl InferenceKind {
    /// Whether a request of this kind uses tokens.
    pub fn is_metered(&self) -> bool {
        !matches!(self, Self::Count | Self::GeminiMethod { verb: "countTokens", .. })
    }
}

const INFERENCE_PATHS: [(ApiFormat, &str, InferenceKind); 12] = [
    (ApiFormat::OpenAi, "chat/completions", InferenceKind::Chat),
    (ApiFormat::OpenAi, "completions", InferenceKind::Completions),
    (ApiFormat::OpenAi, "embeddings", InferenceKind::Embeddings),
    (ApiFormat::OpenAi, "images/generations", InferenceKind::Images),
    (ApiFormat::OpenAi, "images/edits", InferenceKind::Form),
    (ApiFormat::OpenAi, "audio/speech", InferenceKind::Json),
    (ApiFormat::OpenAi, "audio/transcriptions", InferenceKind::Form),
    (ApiFormat::OpenAi, "audio/translations", InferenceKind::Form),
    (ApiFormat::OpenAi, "responses", InferenceKind::Responses),
    (ApiFormat::OpenAi, "responses/input_tokens", InferenceKind::Count),
    (ApiFormat::Anthropic, "messages", InferenceKind::Json),
    (ApiFormat::Anthropic, "messages/count_tokens", InferenceKind::Count),
];
const VERSIONS: [&str; 3] = ["v1", "v1beta", "v1alpha"];
const GEMINI_METHODS: [&str; 6] = [
    "generateContent",
    "streamGenerateContent",
    "embedContent",
    "batchEmbedContents",
    "predict",
    "countTokens",
];

fn split(request: &HttpRequest) -> (&str, &str) {
    request.uri().path().trim_matches('/').split_once('/').unwrap_or_default()
}

fn split_version(path: &str) -> (Option<&'static str>, &str) {
    let below = |version: &'static str| {
        Some((Some(version), path.strip_prefix(version)?.strip_prefix('/')?))
    };
    VERSIONS.into_iter().find_map(below).unwrap_or((None, path))
}

/// Returns the format in which to answer, even if the path leads nowhere.
pub fn format(request: &HttpRequest, registry: &ProviderRegistry) -> ApiFormat {
    let (first, rest) = split(request);
    if let Some(provider) = registry.provider(first) {
        return provider.spec.format;
    }
    let anthropic = rest.starts_with("messages")
        || (rest.starts_with("models") && request.headers().contains_key("anthropic-version"));
    if anthropic { ApiFormat::Anthropic } else { ApiFormat::OpenAi }
}

/// Whether no server could read a segment as a way up or as two, however often it decodes.
fn is_plain(segment: &str) -> bool {
    let decoded = percent_decode_str(segment).decode_utf8_lossy();
    !decoded.is_empty()
        && !decoded.starts_with('.')
        && !decoded.contains(['/', '\\', '%', ';', '?', '#'])
        && !decoded.contains(char::is_control)
}

impl Endpoint {
    /// Finds the endpoint of a request, or the error for a path that is not served.
    pub fn of(request: &HttpRequest, registry: &ProviderRegistry) -> Result<Self, LlmError> {
        let (first, rest) = split(request);
        let provider = registry.provider(first).cloned();
        let (version, path) = match &provider {
            None if first == "v1" => (None, rest),
            None => return Err(LlmError::NoRoute),
            Some(_) if !rest.split('/').all(is_plain) => return Err(LlmError::PathNotForwarded),
            Some(_) => split_version(rest),
        };
        let format = format(request, registry);
        let is_passthrough = || {
            provider
                .iter()
                .flat_map(|it| &it.spec.paths)
                .any(|glob| glob.matches(rest) || glob.matches(path))
        };
        let (operation, name) = match (builtin_operation(format, path), request.method()) {
            (Some(found @ (Operation::Inference(_), _)), &Method::POST)
            | (Some(found @ (Operation::Models(_), _)), &Method::GET) => found,
            (Some((Operation::Inference(_), _)), _) if provider.is_none() => {
                return Err(LlmError::Method("POST"));
            }
            (Some((Operation::Models(_), _)), _) if provider.is_none() => {
                return Err(LlmError::Method("GET"));
            }
            _ if is_passthrough() => (Operation::Passthrough, "(other)"),
            _ if provider.is_some() => return Err(LlmError::PathNotForwarded),
            _ => return Err(LlmError::NoRoute),
        };
        Ok(Self { format, provider, version, path: path.into(), operation, name })
    }
}

/// Finds the built-in operation at a path. It is lenient in the ways that a provider may be, so that
/// no spelling of a metered path counts as passthrough.
fn builtin_operation(format: ApiFormat, path: &str) -> Option<(Operation, &'static str)> {
    let path = percent_decode_str(path).decode_utf8().ok()?;
    if let Some((_, name, kind)) = INFERENCE_PATHS
        .iter()
        .find(|(each, name, _)| *each == format && name.eq_ignore_ascii_case(&path))
    {
        return Some((Operation::Inference(kind.clone()), name));
    } else if path == "models" {
        return Some((Operation::Models(None), "models"));
    }
    let id = path.strip_prefix("models/")?;
    match id.rsplit_once(':').filter(|_| format == ApiFormat::Gemini) {
        Some((model, verb)) => {
            let verb = GEMINI_METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(verb))?;
            Some((
                Operation::Inference(InferenceKind::GeminiMethod { model: model.into(), verb }),
                verb,
            ))
        }
        None => Some((Operation::Models(Some(id.into())), "models")),
    }
}
