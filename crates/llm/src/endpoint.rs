//! What a path asks for. A provider's key is shared, so its native route opens only what can be
//! metered or costs nothing, and what its `paths` name.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::Method;
use greenroom_llm_format::ApiFormat;
use percent_encoding::percent_decode_str;

use crate::error::LlmError;
use crate::provider::Provider;
use crate::registry::ProviderRegistry;

pub struct Endpoint {
    /// The format that the client speaks.
    pub format: ApiFormat,
    /// That of a native route.
    pub provider: Option<Arc<Provider>>,
    /// The version segment, if the client gave one.
    pub version: Option<&'static str>,
    /// Below the version, as the client wrote it.
    pub path: String,
    pub job: Job,
    /// For records and metrics.
    pub name: &'static str,
}

pub enum Job {
    Infer(Kind),
    /// The list, or one entry of it.
    Models(Option<String>),
    /// By the provider's `paths`.
    Opened,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Chat,
    /// The older API for text, which streams as chat does.
    Completions,
    Embeddings,
    Images,
    Responses,
    /// Any other whose JSON body names the model.
    Json,
    /// One whose multipart body does.
    Form,
    /// Counts tokens, and uses none.
    Count,
    /// Gemini's, which name the model in the path.
    Verb {
        model: String,
        verb: &'static str,
    },
}

impl Kind {
    pub fn is_metered(&self) -> bool {
        !matches!(self, Self::Count | Self::Verb { verb: "countTokens", .. })
    }
}

const POSTS: [(ApiFormat, &str, Kind); 12] = [
    (ApiFormat::OpenAi, "chat/completions", Kind::Chat),
    (ApiFormat::OpenAi, "completions", Kind::Completions),
    (ApiFormat::OpenAi, "embeddings", Kind::Embeddings),
    (ApiFormat::OpenAi, "images/generations", Kind::Images),
    (ApiFormat::OpenAi, "images/edits", Kind::Form),
    (ApiFormat::OpenAi, "audio/speech", Kind::Json),
    (ApiFormat::OpenAi, "audio/transcriptions", Kind::Form),
    (ApiFormat::OpenAi, "audio/translations", Kind::Form),
    (ApiFormat::OpenAi, "responses", Kind::Responses),
    (ApiFormat::OpenAi, "responses/input_tokens", Kind::Count),
    (ApiFormat::Anthropic, "messages", Kind::Json),
    (ApiFormat::Anthropic, "messages/count_tokens", Kind::Count),
];
const VERSIONS: [&str; 3] = ["v1", "v1beta", "v1alpha"];
const GEMINI_VERBS: [&str; 6] = [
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

/// The format in which to answer, even if the path leads nowhere.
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
    pub fn of(request: &HttpRequest, registry: &ProviderRegistry) -> Result<Self, LlmError> {
        let (first, rest) = split(request);
        let provider = registry.provider(first).cloned();
        let (version, path) = match &provider {
            None if first == "v1" => (None, rest),
            None => return Err(LlmError::NoRoute),
            Some(_) if !rest.split('/').all(is_plain) => return Err(LlmError::Closed),
            Some(_) => split_version(rest),
        };
        let format = format(request, registry);
        let opened = || {
            provider
                .iter()
                .flat_map(|it| &it.spec.paths)
                .any(|glob| glob.matches(rest) || glob.matches(path))
        };
        let (job, name) = match (known(format, path), request.method()) {
            (Some(found @ (Job::Infer(_), _)), &Method::POST)
            | (Some(found @ (Job::Models(_), _)), &Method::GET) => found,
            (Some((Job::Infer(_), _)), _) if provider.is_none() => {
                return Err(LlmError::Method("POST"));
            }
            (Some((Job::Models(_), _)), _) if provider.is_none() => {
                return Err(LlmError::Method("GET"));
            }
            _ if opened() => (Job::Opened, "(other)"),
            _ if provider.is_some() => return Err(LlmError::Closed),
            _ => return Err(LlmError::NoRoute),
        };
        Ok(Self { format, provider, version, path: path.into(), job, name })
    }
}

/// Lenient in the ways that a provider may be, so that no spelling of a metered path passes as an opened one.
fn known(format: ApiFormat, path: &str) -> Option<(Job, &'static str)> {
    let path = percent_decode_str(path).decode_utf8().ok()?;
    if let Some((_, name, kind)) =
        POSTS.iter().find(|(each, name, _)| *each == format && name.eq_ignore_ascii_case(&path))
    {
        return Some((Job::Infer(kind.clone()), name));
    } else if path == "models" {
        return Some((Job::Models(None), "models"));
    }
    let id = path.strip_prefix("models/")?;
    match id.rsplit_once(':').filter(|_| format == ApiFormat::Gemini) {
        Some((model, verb)) => {
            let verb = GEMINI_VERBS.into_iter().find(|known| known.eq_ignore_ascii_case(verb))?;
            Some((Job::Infer(Kind::Verb { model: model.into(), verb }), verb))
        }
        None => Some((Job::Models(Some(id.into())), "models")),
    }
}
