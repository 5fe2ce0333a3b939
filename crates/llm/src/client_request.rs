//! Reads a client's inference request, and turns it into the request for each of its targets.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use bytestring::ByteString;
use greenroom_llm_format::{ApiFormat, chat, edit, media};
use greenroom_protocol::{Json, Object};

use crate::endpoint::InferenceKind;
use crate::error::{LlmError, rejected};
use crate::request::LlmRequest;
use crate::target::ModelTarget;
use crate::upstream_request::{ResponseMode, UpstreamRequest};
use crate::wire;

/// A client's inference request, read far enough to know its model.
pub struct ClientRequest {
    pub model: String,
    body: Body,
}

enum Body {
    Json(Json, Object),
    /// A multipart form, with the byte range of its model.
    Form(Bytes, Range<usize>),
}

/// The parts of a call that a provider stores.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Nothing,
    /// It keeps only the containers, files and audio that the call makes.
    ByProducts,
    /// It keeps the answer too.
    Answer,
}

fn query(text: &str) -> url::form_urlencoded::Parse<'_> {
    url::form_urlencoded::parse(text.as_bytes())
}

fn is_true(body: &Object, key: &str) -> bool {
    body.get(key) == Some(&Json::TRUE)
}

/// Sets a member, and refuses a second spelling of its key, which could be the one that the provider
/// obeys.
fn set(body: &Json, key: &'static str, value: &Json) -> Result<Json, LlmError> {
    edit::set_member(body, key, value)
        .ok_or_else(|| rejected(key, format!("`{key}` must be given once")))
}

impl ClientRequest {
    /// Reads a body, and refuses a request whose answer could not be metered.
    pub fn read(request: &LlmRequest, kind: &InferenceKind, body: Bytes) -> Result<Self, LlmError> {
        let media_type = wire::media_type(request.http.headers());
        if *kind == InferenceKind::Form && !media_type.contains("json") {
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
        if *kind == InferenceKind::Responses && is_true(&members, "background") {
            return Err(rejected(
                "background",
                "`background` cannot be used through the gateway, which could not meter it",
            ));
        }
        // Google's other parameters can reshape an answer, or strip its usage, so that it cannot be metered.
        let reshapes = |(name, value): &(Cow<str>, Cow<str>)| {
            !matches!((&**name, &**value), ("key", _) | ("alt" | "$alt", "sse" | "json"))
        };
        if let (InferenceKind::GeminiMethod { .. }, Some((name, _))) =
            (kind, query(request.http.query_string()).find(reshapes))
        {
            return Err(rejected(
                &name,
                format!("the query parameter `{name}` cannot be used through the gateway"),
            ));
        }
        let model = match kind {
            InferenceKind::GeminiMethod { model, .. } => model.clone(),
            _ => members
                .string("model")
                .ok_or_else(|| rejected("model", "`model` is required, as a string"))?
                .into(),
        };
        Ok(Self { model, body: Body::Json(text, members) })
    }

    /// Returns what a provider of the client's own format stores for this request.
    pub fn storage(&self, format: ApiFormat, kind: &InferenceKind) -> Storage {
        let Body::Json(_, members) = &self.body else { return Storage::Nothing };
        let has = |key: &str| members.get(key).is_some_and(|value| !value.is_null());
        match (format, kind) {
            (_, InferenceKind::Responses)
                if members.get("store").is_some_and(|it| it.text() == "false") =>
            {
                Storage::ByProducts
            }
            (_, InferenceKind::Responses) => Storage::Answer,
            (_, InferenceKind::Chat) if is_true(members, "store") => Storage::Answer,
            (_, InferenceKind::Chat) if has("audio") => Storage::ByProducts,
            (ApiFormat::Anthropic, InferenceKind::Json)
                if ["thread", "resumption", "diagnostics"].into_iter().any(has) =>
            {
                Storage::Answer
            }
            (ApiFormat::Anthropic, InferenceKind::Json) => Storage::ByProducts,
            _ => Storage::Nothing,
        }
    }

    /// Makes the request for one target, translated if its provider has another format.
    pub fn to_upstream(
        &self,
        request: &LlmRequest,
        kind: &InferenceKind,
        target: &ModelTarget,
    ) -> Result<UpstreamRequest, LlmError> {
        let (provider, model) = (&target.provider, target.model());
        let is_json = matches!(self.body, Body::Json(..));
        let verbatim = |body| UpstreamRequest {
            is_json,
            ..UpstreamRequest::verbatim(request, provider, body)
        };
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
        if provider.spec.format != request.endpoint.format {
            return translate(kind, members, target, include_usage);
        }
        if let InferenceKind::GeminiMethod { verb, .. } = kind {
            let body = with_gemini_model(text, members, model)?.into_bytes();
            return Ok(UpstreamRequest { path: wire::gemini_path(model, verb), ..verbatim(body) });
        }
        let mut body = set(text, "model", &Json::of(model))?;
        let hide_usage = matches!(kind, InferenceKind::Chat | InferenceKind::Completions)
            && is_true(members, "stream")
            && !include_usage;
        if hide_usage {
            let options = members
                .object("stream_options")
                .unwrap_or_default()
                .with("include_usage", Json::TRUE);
            body = set(&body, "stream_options", &options.to_json())?;
        }
        Ok(UpstreamRequest {
            response_mode: ResponseMode::Verbatim { hide_usage },
            ..verbatim(body.into_bytes())
        })
    }
}

/// Sets the model wherever a body for Gemini repeats it, since it must agree with the one in the
/// path.
fn with_gemini_model(text: &Json, members: &Object, model: &str) -> Result<Json, LlmError> {
    let name = Json::of(&format!("models/{model}"));
    let renamed = |nested: &Json| match nested.object() {
        Some(nested) => nested.with("model", name.clone()).to_json(),
        None => nested.clone(),
    };
    let mut body = text.clone();
    if members.get("model").is_some() {
        body = set(&body, "model", &name)?;
    }
    // `batchEmbedContents` has a model in each request.
    if let Some(requests) = members.get("requests").and_then(Json::items) {
        let requests: Vec<Json> = requests.iter().map(renamed).collect();
        body = set(&body, "requests", &Json::array(&requests))?;
    }
    // `countTokens` may wrap a whole request.
    for key in ["generateContentRequest", "generate_content_request"] {
        if let Some(nested) = members.get(key) {
            body = set(&body, key, &renamed(nested))?;
        }
    }
    Ok(body)
}

fn translate(
    kind: &InferenceKind,
    request: &Object,
    target: &ModelTarget,
    include_usage: bool,
) -> Result<UpstreamRequest, LlmError> {
    let (format, id, model) =
        (target.provider.spec.format, target.model(), target.name.to_string());
    let (path, query, body, response_mode) = match kind {
        InferenceKind::Embeddings => {
            let response_mode = ResponseMode::Embeddings { model, request: request.clone() };
            (
                wire::gemini_path(id, "batchEmbedContents"),
                "",
                media::embeddings_request(request, id)?,
                response_mode,
            )
        }
        InferenceKind::Images => (
            wire::gemini_path(id, "predict"),
            "",
            media::images_request(request)?,
            ResponseMode::Images { model },
        ),
        _ => {
            let (path, query) = match format {
                ApiFormat::Gemini if is_true(request, "stream") => {
                    (wire::gemini_path(id, "streamGenerateContent"), "alt=sse")
                }
                ApiFormat::Gemini => (wire::gemini_path(id, "generateContent"), ""),
                ApiFormat::Anthropic | ApiFormat::OpenAi => ("messages".into(), ""),
            };
            (
                path,
                query,
                chat::request(format, request, id)?,
                ResponseMode::Chat { model, include_usage },
            )
        }
    };
    Ok(UpstreamRequest {
        provider: target.provider.clone(),
        version: Some(wire::default_version(format)),
        path,
        query: query.into(),
        body: body.into_bytes(),
        is_json: true,
        response_mode,
        recorder: None,
    })
}
