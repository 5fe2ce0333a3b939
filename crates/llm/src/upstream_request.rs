//! Describes what is sent to one provider, and what is then to be done with its answer.

use std::sync::Arc;

use bytes::Bytes;
use greenroom_llm_format::Api;
use greenroom_llm_format::passthrough::Marker;
use greenroom_llm_format::translate::ReplyTranslator;
use greenroom_protocol::Object;

use crate::objects::OwnerRecorder;
use crate::platform::Route;
use crate::provider::Provider;
use crate::request::LlmRequest;

/// A request that is ready for one provider, with what is to be done with its answer.
pub struct UpstreamRequest {
    pub provider: Arc<Provider>,
    /// The place of the key among the provider's.
    pub key: usize,
    /// The full name of the model, if the request is routed by one.
    pub model: Option<Arc<str>>,
    /// The API of the request and its answer.
    pub api: Api,
    /// The operation, or None if `path` names it.
    pub route: Option<Route<'static>>,
    pub version: Option<&'static str>,
    pub path: String,
    pub query: String,
    pub body: Bytes,
    /// True if the body has been read as JSON, which it must then be sent as.
    pub is_json: bool,
    /// The parameters that the provider is not sent.
    pub dropped: Vec<String>,
    pub response_mode: ResponseMode,
    /// This is set if the answer may show objects that the provider has stored for the caller.
    pub recorder: Option<Box<OwnerRecorder>>,
}

/// The way in which a provider's answer becomes the client's.
pub enum ResponseMode {
    /// The answer is in the client's API already.
    Verbatim {
        /// True if only the gateway asked for the usage.
        hide_usage: bool,
        /// This is set if the answer's signatures must be marked as this provider's.
        marker: Option<Marker>,
    },
    Translated {
        translator: ReplyTranslator,
        /// True if the client takes a whole reply as the one item of an array.
        is_list: bool,
    },
    /// The answer is Gemini's, to this request of OpenAI's.
    Embeddings(Object),
    Images,
}

impl UpstreamRequest {
    /// Makes a request to the path that the client asked for, with the client's query less any key.
    pub fn verbatim(request: &LlmRequest, provider: &Arc<Provider>, body: Bytes) -> Self {
        let is_key = |pair: &&str| {
            url::form_urlencoded::parse(pair.as_bytes()).any(|(name, value)| {
                name == "key" || request.registry.directory.is_credential(&value)
            })
        };
        let pairs: Vec<&str> = request
            .http
            .query_string()
            .split_terminator('&')
            .filter(|pair| !is_key(pair))
            .collect();
        Self {
            provider: provider.clone(),
            key: 0,
            model: None,
            api: request.endpoint.api,
            route: None,
            version: request.endpoint.version,
            path: request.endpoint.path.clone(),
            query: pairs.join("&"),
            body,
            is_json: false,
            dropped: Vec::new(),
            response_mode: ResponseMode::Verbatim { hide_usage: false, marker: None },
            recorder: None,
        }
    }

    /// Whether the provider is called in the client's own API.
    pub fn is_verbatim(&self) -> bool {
        matches!(self.response_mode, ResponseMode::Verbatim { .. })
    }

    /// Returns the model's full name, or an empty string if there is none.
    pub fn model_name(&self) -> &str {
        self.model.as_deref().unwrap_or_default()
    }
}
