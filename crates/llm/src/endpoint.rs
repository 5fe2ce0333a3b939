//! Works out which operation a path asks for. A provider's key is shared, so its native route opens
//! only what can be metered or costs nothing, and what its `paths` name.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::Method;
use greenroom_llm_format::{Api, ApiFormat};
use percent_encoding::percent_decode_str;

use crate::error::LlmError;
use crate::provider::Provider;
use crate::registry::ProviderRegistry;

/// The operation that a request's method and path ask for.
pub struct Endpoint {
    /// The vendor's format that the client speaks.
    pub format: ApiFormat,
    /// The API of that vendor which the path belongs to. OpenAI's other paths count as chat.
    pub api: Api,
    /// The provider, if the request is on its native route.
    pub provider: Option<Arc<Provider>>,
    /// The version segment, if the client gave one.
    pub version: Option<&'static str>,
    /// The path below the version, as the client wrote it.
    pub path: String,
    pub operation: Operation,
    /// This is set for Gemini's methods, which name the model in the path.
    pub gemini_method: Option<GeminiMethod>,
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

impl Operation {
    /// Returns the kind of inference, if this is one.
    pub fn inference(&self) -> Option<InferenceKind> {
        match self {
            Self::Inference(kind) => Some(*kind),
            Self::Models(_) | Self::Passthrough => None,
        }
    }
}

/// The work that an inference request asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum InferenceKind {
    /// The next turn of a conversation, in one of the four APIs.
    Generate,
    /// The number of tokens in such a request, which costs none.
    Count,
    /// A shorter history for the Responses API.
    Compact,
    /// The older API for text, which streams as chat does.
    Completions,
    Embeddings,
    Images,
    /// Anything else that has a JSON body.
    Json,
    /// Anything whose multipart body names the model.
    Form,
}

impl InferenceKind {
    /// Whether a request of this kind uses tokens.
    pub fn is_metered(self) -> bool {
        self != Self::Count
    }

    /// Whether a request of this kind holds a conversation, and so can be translated for any provider.
    pub fn has_history(self) -> bool {
        matches!(self, Self::Generate | Self::Count | Self::Compact)
    }
}

/// A path of the form `models/MODEL:VERB`.
pub struct GeminiMethod {
    pub model: String,
    pub verb: &'static str,
}

/// The method whose answer is a list of replies, as events or as a JSON array.
pub const GEMINI_STREAM: &str = "streamGenerateContent";

const INFERENCE_PATHS: [(Api, &str, InferenceKind); 13] = [
    (Api::Chat, "chat/completions", InferenceKind::Generate),
    (Api::Chat, "completions", InferenceKind::Completions),
    (Api::Chat, "embeddings", InferenceKind::Embeddings),
    (Api::Chat, "images/generations", InferenceKind::Images),
    (Api::Chat, "images/edits", InferenceKind::Form),
    (Api::Chat, "audio/speech", InferenceKind::Json),
    (Api::Chat, "audio/transcriptions", InferenceKind::Form),
    (Api::Chat, "audio/translations", InferenceKind::Form),
    (Api::Responses, "responses", InferenceKind::Generate),
    (Api::Responses, "responses/compact", InferenceKind::Compact),
    (Api::Responses, "responses/input_tokens", InferenceKind::Count),
    (Api::Messages, "messages", InferenceKind::Generate),
    (Api::Messages, "messages/count_tokens", InferenceKind::Count),
];
const VERSIONS: [&str; 3] = ["v1", "v1beta", "v1alpha"];
const GEMINI_METHODS: [(&str, InferenceKind); 6] = [
    ("generateContent", InferenceKind::Generate),
    (GEMINI_STREAM, InferenceKind::Generate),
    ("countTokens", InferenceKind::Count),
    ("embedContent", InferenceKind::Json),
    ("batchEmbedContents", InferenceKind::Embeddings),
    ("predict", InferenceKind::Json),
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
    let (is_models, has) =
        (rest.starts_with("models"), |name| request.headers().contains_key(name));
    let is_gemini = || has("x-goog-api-key") || gemini_method(rest).is_some();
    if first == "v1beta" || (is_models && is_gemini()) {
        ApiFormat::Gemini
    } else if rest.starts_with("messages") || (is_models && has("anthropic-version")) {
        ApiFormat::Anthropic
    } else {
        ApiFormat::OpenAi
    }
}

/// Returns the API that stands for a format where a path names none.
pub fn usual_api(format: ApiFormat) -> Api {
    match format {
        ApiFormat::OpenAi => Api::Chat,
        ApiFormat::Anthropic => Api::Messages,
        ApiFormat::Gemini => Api::Gemini,
    }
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
            None if matches!(first, "v1" | "v1beta") => (None, rest),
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
        let builtin = Self::builtin(format, path, provider.is_some());
        let found = match (builtin, request.method()) {
            (Some(found @ Self { operation: Operation::Inference(_), .. }), &Method::POST)
            | (Some(found @ Self { operation: Operation::Models(_), .. }), &Method::GET) => found,
            (Some(found), _) if provider.is_none() => {
                let is_inference = found.operation.inference().is_some();
                return Err(LlmError::Method(if is_inference { "POST" } else { "GET" }));
            }
            _ if is_passthrough() => Self::new(format, path, Operation::Passthrough, "(other)"),
            _ if provider.is_some() => return Err(LlmError::PathNotForwarded),
            _ => return Err(LlmError::NoRoute),
        };
        Ok(Self { provider, version, ..found })
    }

    fn new(format: ApiFormat, path: &str, operation: Operation, name: &'static str) -> Self {
        let api = usual_api(format);
        let (provider, version, gemini_method) = (None, None, None);
        Self { format, api, provider, version, path: path.into(), operation, gemini_method, name }
    }

    /// Finds the built-in operation at a path. It is lenient in the ways that a provider may be, so that
    /// no spelling of a metered path counts as passthrough.
    fn builtin(format: ApiFormat, path: &str, is_native: bool) -> Option<Self> {
        let decoded = percent_decode_str(path).decode_utf8().ok()?;
        let new = |operation, name| Self::new(format, path, operation, name);
        if let Some(&(api, name, kind)) = INFERENCE_PATHS
            .iter()
            .find(|(api, name, _)| api.format() == format && name.eq_ignore_ascii_case(&decoded))
        {
            return Some(Self { api, ..new(Operation::Inference(kind), name) });
        } else if decoded == "models" {
            return Some(new(Operation::Models(None), "models"));
        }
        let (id, is_gemini) = (decoded.strip_prefix("models/")?, format == ApiFormat::Gemini);
        match gemini_method(path).filter(|_| is_gemini) {
            Some((method, kind)) => {
                let endpoint = new(Operation::Inference(kind), method.verb);
                Some(Self { gemini_method: Some(method), ..endpoint })
            }
            // Gemini's own ids have no `:`, so that is another of its methods.
            None if is_gemini && is_native && id.contains(':') => None,
            None => Some(new(Operation::Models(Some(id.into())), "models")),
        }
    }
}

fn gemini_method(path: &str) -> Option<(GeminiMethod, InferenceKind)> {
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let (model, verb) = path.strip_prefix("models/")?.rsplit_once(':')?;
    let (verb, kind) =
        GEMINI_METHODS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(verb))?;
    Some((GeminiMethod { model: model.into(), verb }, kind))
}
