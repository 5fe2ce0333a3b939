//! Turns a client's request into the request for one target.

use std::sync::Arc;

use greenroom_llm_format::passthrough::{self, Marker};
use greenroom_llm_format::translate::{self, Purpose};
use greenroom_llm_format::{Adjustments, Api, Target, edit, media};
use greenroom_protocol::{Json, Object};

use crate::client_request::{Body, ClientRequest, is_true};
use crate::endpoint::InferenceKind;
use crate::error::{LlmError, rejected};
use crate::platform::Route;
use crate::target::ModelTarget;
use crate::upstream_request::{ResponseMode, UpstreamRequest};
use crate::wire;

/// A client's request, on its way to one target. It owns its parts, so that a large one can be rewritten on
/// another thread.
pub struct Rewrite {
    pub client: Arc<ClientRequest>,
    pub target: ModelTarget,
    pub adjustments: Adjustments,
    /// True if the conversation may move to another provider of the client's API.
    pub marks_signatures: bool,
}

/// Sets a member, and refuses a second spelling of its key, which could be the one that the provider
/// obeys.
fn set(body: &Json, key: &'static str, value: &Json) -> Result<Json, LlmError> {
    edit::set_member(body, key, value)
        .ok_or_else(|| rejected(key, format!("`{key}` must be given once")))
}

impl Rewrite {
    fn format_target(&self, api: Api) -> Target<'_> {
        let (model, provider) = (self.target.model(), &self.target.provider.spec.name);
        Target { api, model, provider, adjustments: self.adjustments }
    }

    fn route(&self, api: Api) -> Option<Route<'static>> {
        let stream = self.client.is_stream;
        match self.client.kind {
            InferenceKind::Generate => Some(Route::Generate { api, stream }),
            InferenceKind::Count => Some(Route::CountTokens(api)),
            InferenceKind::Embeddings => Some(Route::Embeddings),
            _ => None,
        }
    }

    /// Completes a verbatim request, for a provider of the client's own API. Only the model changes, and
    /// what the provider would refuse.
    pub fn forward(&self, mut outbound: UpstreamRequest) -> Result<UpstreamRequest, LlmError> {
        let (api, model) = (self.client.api, self.target.model());
        (outbound.model, outbound.route) = (Some(self.target.name.clone()), self.route(api));
        let (text, members) = match &self.client.body {
            Body::Json(text, members) => (text, members),
            Body::Form(form, _) if self.client.model == model => {
                return Ok(UpstreamRequest { body: form.clone(), ..outbound });
            }
            Body::Form(form, place) => {
                let body = [&form[..place.start], model.as_bytes(), &form[place.end..]].concat();
                return Ok(UpstreamRequest { body: body.into(), ..outbound });
            }
        };
        let (to, kind) = (self.format_target(api), self.client.kind);
        let repaired = kind.has_history().then(|| passthrough::repair(text, &to)).flatten();
        let text = repaired.as_ref().unwrap_or(text);
        let mut body = match self.client.gemini_verb {
            Some(verb) => {
                outbound.path = wire::gemini_path(model, verb);
                if self.client.is_list() {
                    outbound.route = None;
                }
                let repaired = repaired.as_ref().and_then(Json::object);
                with_gemini_model(text, repaired.as_ref().unwrap_or(members), model)?
            }
            None => set(text, "model", &Json::of(model))?,
        };
        let mut hide_usage = false;
        if self.client.is_stream && api == Api::Chat {
            let options = members.object("stream_options").unwrap_or_default();
            let asks_for_usage = is_true(&options, "include_usage");
            hide_usage = !asks_for_usage;
            if !self.adjustments.no_stream_options && !asks_for_usage {
                let options = options.with("include_usage", Json::TRUE);
                body = set(&body, "stream_options", &options.to_json())?;
            } else if self.adjustments.no_stream_options
                && options.iter().count() == 1
                && asks_for_usage
            {
                let mut members = body.object().unwrap_or_default();
                members.take("stream_options");
                body = members.to_json();
                outbound.dropped.push("stream_options".into());
            }
        }
        let marks =
            kind.has_history() && (self.marks_signatures || self.adjustments.drops_signatures());
        Ok(UpstreamRequest {
            body: body.into_bytes(),
            is_json: true,
            response_mode: ResponseMode::Verbatim {
                hide_usage,
                marker: marks.then(|| Marker::new(&to)),
            },
            ..outbound
        })
    }

    /// Makes the request for a provider of another API.
    pub fn translate(&self, api: Api) -> Result<UpstreamRequest, LlmError> {
        let members = self.client.members();
        let members = members.ok_or_else(|| rejected("body", "the body must be a JSON object"))?;
        let (model, stream) = (self.target.model(), self.client.is_stream);
        let (mut route, mut path, mut dropped) = (self.route(api), String::new(), Vec::new());
        let (body, response_mode) = match self.client.kind {
            InferenceKind::Embeddings => (
                media::embeddings_request(members, model)?,
                ResponseMode::Embeddings(members.clone()),
            ),
            InferenceKind::Images => {
                path = wire::gemini_path(model, media::images_method(model));
                (media::images_request(members, model)?, ResponseMode::Images)
            }
            kind => {
                let purpose = match kind {
                    InferenceKind::Count => Purpose::CountTokens,
                    InferenceKind::Compact => Purpose::Compact,
                    _ => Purpose::Generate { stream },
                };
                route = route.or(Some(Route::Generate { api, stream }));
                let (from, to) = (self.client.api, self.format_target(api));
                let translated = translate::request(from, members, purpose, &to)?;
                dropped = translated.dropped;
                (
                    translated.body,
                    ResponseMode::Translated {
                        translator: translated.reply,
                        is_list: self.client.is_list(),
                    },
                )
            }
        };
        Ok(UpstreamRequest {
            provider: self.target.provider.clone(),
            key: 0,
            model: Some(self.target.name.clone()),
            api,
            route,
            version: None,
            path,
            query: String::new(),
            body: body.into_bytes(),
            is_json: true,
            dropped,
            response_mode,
            recorder: None,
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
