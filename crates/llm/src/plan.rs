//! What to send to one provider for a request, and what is then to be done with its answer.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;
use greenroom_llm_format::{ApiFormat, chat, edit, media};
use greenroom_protocol::{Json, Object, uri};

use crate::endpoint::Kind;
use crate::error::{LlmError, rejected};
use crate::objects::Recorder;
use crate::provider::Provider;
use crate::request::LlmRequest;
use crate::resolve::Target;

/// The client's request.
pub struct Asked {
    pub model: String,
    body: Body,
}

enum Body {
    Json(Json, Object),
    /// With where its model stands.
    Form(Bytes, Range<usize>),
}

pub struct Plan {
    pub provider: Arc<Provider>,
    pub version: Option<&'static str>,
    pub path: String,
    pub query: String,
    pub body: Bytes,
    /// True if the body has been read as JSON, which it must then be sent as.
    pub is_json: bool,
    pub shape: Shape,
    /// It is set if the answer may show objects that the provider has stored for the caller.
    pub recorder: Option<Box<Recorder>>,
}

/// What a provider keeps of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Nothing,
    /// It keeps only the containers, files and audio that the call makes.
    ByProducts,
    /// It keeps the answer too.
    Answer,
}

/// What becomes of the answer.
pub enum Shape {
    /// It is the client's format already. With `hide_usage`, the usage was asked for by us alone.
    Verbatim {
        hide_usage: bool,
    },
    Chat {
        model: String,
        include_usage: bool,
    },
    Embeddings {
        model: String,
        asked: Object,
    },
    Images {
        model: String,
    },
}

fn query(text: &str) -> url::form_urlencoded::Parse<'_> {
    url::form_urlencoded::parse(text.as_bytes())
}

fn is_true(body: &Object, key: &str) -> bool {
    body.get(key) == Some(&Json::TRUE)
}

/// A second spelling of a key could be the one that the provider obeys.
fn set(body: &Json, key: &'static str, value: &Json) -> Result<Json, LlmError> {
    edit::set_member(body, key, value)
        .ok_or_else(|| rejected(key, format!("`{key}` must be given once")))
}

impl Asked {
    pub fn read(visit: &LlmRequest, kind: &Kind, body: Bytes) -> Result<Self, LlmError> {
        let media_type = super::media_type(visit.http.headers());
        if *kind == Kind::Form && !media_type.contains("json") {
            let (model, place) = edit::form_model(media_type, &body)?;
            return Ok(Self { model, body: Body::Form(body, place) });
        }
        let not_json = |error: &dyn std::error::Error| {
            rejected("body", format!("the body must be a JSON object: {error}"))
        };
        let text = ByteString::try_from(body).map_err(|error| not_json(&error))?;
        let text = text.slice_ref(text.trim_start_matches('\u{feff}'));
        let text = Json::parse(&text).map_err(|error| not_json(&error))?;
        let members =
            text.object().ok_or_else(|| rejected("body", "the body must be a JSON object"))?;
        if *kind == Kind::Responses && is_true(&members, "background") {
            return Err(rejected(
                "background",
                "`background` cannot be used through the gateway, which could not meter it",
            ));
        }
        // Google's other parameters can reshape an answer, or strip its usage, so that it cannot be metered.
        let reshapes = |(name, value): &(Cow<str>, Cow<str>)| {
            !matches!((&**name, &**value), ("key", _) | ("alt" | "$alt", "sse" | "json"))
        };
        if let (Kind::Verb { .. }, Some((name, _))) =
            (kind, query(visit.http.query_string()).find(reshapes))
        {
            return Err(rejected(
                &name,
                format!("the query parameter `{name}` cannot be used through the gateway"),
            ));
        }
        let model = match kind {
            Kind::Verb { model, .. } => model.clone(),
            _ => members
                .string("model")
                .ok_or_else(|| rejected("model", "`model` is required, as a string"))?
                .into(),
        };
        Ok(Self { model, body: Body::Json(text, members) })
    }

    /// What a provider of the client's own format stores for this request.
    pub fn storage(&self, format: ApiFormat, kind: &Kind) -> Storage {
        let Body::Json(_, members) = &self.body else { return Storage::Nothing };
        let has = |key: &str| members.get(key).is_some_and(|value| !value.is_null());
        match (format, kind) {
            (_, Kind::Responses) if members.get("store").is_some_and(|it| it.text() == "false") => {
                Storage::ByProducts
            }
            (_, Kind::Responses) => Storage::Answer,
            (_, Kind::Chat) if is_true(members, "store") => Storage::Answer,
            (_, Kind::Chat) if has("audio") => Storage::ByProducts,
            (ApiFormat::Anthropic, Kind::Json)
                if ["thread", "resumption", "diagnostics"].into_iter().any(has) =>
            {
                Storage::Answer
            }
            (ApiFormat::Anthropic, Kind::Json) => Storage::ByProducts,
            _ => Storage::Nothing,
        }
    }

    pub fn plan(&self, visit: &LlmRequest, kind: &Kind, target: &Target) -> Result<Plan, LlmError> {
        let (provider, model) = (&target.provider, target.model());
        let is_json = matches!(self.body, Body::Json(..));
        let verbatim = |body| Plan { is_json, ..Plan::verbatim(visit, provider, body) };
        let (text, members) = match &self.body {
            Body::Form(form, _) if self.model == model => return Ok(verbatim(form.clone())),
            Body::Form(form, place) => {
                return Ok(verbatim(
                    [&form[..place.start], model.as_bytes(), &form[place.end..]].concat().into(),
                ));
            }
            Body::Json(text, members) => (text, members),
        };
        let include_usage = members
            .object("stream_options")
            .is_some_and(|options| is_true(&options, "include_usage"));
        if provider.spec.format != visit.endpoint.format {
            return translate(kind, members, target, include_usage);
        }
        if let Kind::Verb { verb, .. } = kind {
            let body = with_gemini_model(text, members, model)?.into_bytes();
            return Ok(Plan { path: verb_path(model, verb), ..verbatim(body) });
        }
        let mut body = set(text, "model", &Json::of(model))?;
        let hide_usage = matches!(kind, Kind::Chat | Kind::Completions)
            && is_true(members, "stream")
            && !include_usage;
        if hide_usage {
            let options = members
                .object("stream_options")
                .unwrap_or_default()
                .with("include_usage", Json::TRUE);
            body = set(&body, "stream_options", &options.to_json())?;
        }
        Ok(Plan { shape: Shape::Verbatim { hide_usage }, ..verbatim(body.into_bytes()) })
    }
}

pub fn verb_path(model: &str, verb: &str) -> String {
    format!("models/{}:{verb}", uri::segment(model))
}

/// Gemini has the model in the path and may have it again in the body, where the two must agree.
fn with_gemini_model(text: &Json, members: &Object, model: &str) -> Result<Json, LlmError> {
    let name = Json::of(&format!("models/{model}"));
    let renamed = |request: &Json| match request.object() {
        Some(request) => request.with("model", name.clone()).to_json(),
        None => request.clone(),
    };
    let mut body = text.clone();
    if members.get("model").is_some() {
        body = set(&body, "model", &name)?;
    }
    // Of `batchEmbedContents`.
    if let Some(requests) = members.get("requests").and_then(Json::items) {
        let requests: Vec<Json> = requests.iter().map(renamed).collect();
        body = set(&body, "requests", &Json::array(&requests))?;
    }
    // Of `countTokens`.
    for key in ["generateContentRequest", "generate_content_request"] {
        if let Some(request) = members.get(key) {
            body = set(&body, key, &renamed(request))?;
        }
    }
    Ok(body)
}

fn translate(
    kind: &Kind,
    asked: &Object,
    target: &Target,
    include_usage: bool,
) -> Result<Plan, LlmError> {
    let (format, id, model) =
        (target.provider.spec.format, target.model(), target.name.to_string());
    let (path, query, body, shape) = match kind {
        Kind::Embeddings => {
            let shape = Shape::Embeddings { model, asked: asked.clone() };
            (verb_path(id, "batchEmbedContents"), "", media::embeddings_request(asked, id)?, shape)
        }
        Kind::Images => {
            (verb_path(id, "predict"), "", media::images_request(asked)?, Shape::Images { model })
        }
        _ => {
            let (path, query) = match format {
                ApiFormat::Gemini if is_true(asked, "stream") => {
                    (verb_path(id, "streamGenerateContent"), "alt=sse")
                }
                ApiFormat::Gemini => (verb_path(id, "generateContent"), ""),
                ApiFormat::Anthropic | ApiFormat::OpenAi => ("messages".into(), ""),
            };
            (path, query, chat::request(format, asked, id)?, Shape::Chat { model, include_usage })
        }
    };
    Ok(Plan {
        provider: target.provider.clone(),
        version: Some(super::version(format)),
        path,
        query: query.into(),
        body: body.into_bytes(),
        is_json: true,
        shape,
        recorder: None,
    })
}

impl Plan {
    /// Whether a client of one format can be served this by a provider of another.
    pub fn exists(client: ApiFormat, kind: &Kind, provider: ApiFormat) -> bool {
        client == provider
            || *kind == Kind::Chat
            || (provider == ApiFormat::Gemini && matches!(kind, Kind::Embeddings | Kind::Images))
    }

    /// To the path that the client asked for, with its query less any key.
    pub fn verbatim(visit: &LlmRequest, provider: &Arc<Provider>, body: Bytes) -> Self {
        let is_key = |pair: &&str| {
            query(pair).any(|(name, value)| {
                name == "key" || visit.registry.directory.is_credential(&value)
            })
        };
        let pairs: Vec<&str> =
            visit.http.query_string().split_terminator('&').filter(|pair| !is_key(pair)).collect();
        Self {
            provider: provider.clone(),
            version: visit.endpoint.version.or(Some(super::version(provider.spec.format))),
            path: visit.endpoint.path.clone(),
            query: pairs.join("&"),
            body,
            is_json: false,
            shape: Shape::Verbatim { hide_usage: false },
            recorder: None,
        }
    }
}
