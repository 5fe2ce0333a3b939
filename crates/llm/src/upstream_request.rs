//! Describes what is sent to one provider, and what is then to be done with its answer.

use std::sync::Arc;

use bytes::Bytes;
use greenroom_llm_format::ApiFormat;
use greenroom_protocol::Object;

use crate::endpoint::InferenceKind;
use crate::objects::OwnerRecorder;
use crate::provider::Provider;
use crate::request::LlmRequest;
use crate::wire;

/// A request that is ready for one provider, with what is to be done with its answer.
pub struct UpstreamRequest {
    pub provider: Arc<Provider>,
    pub version: Option<&'static str>,
    pub path: String,
    pub query: String,
    pub body: Bytes,
    /// True if the body has been read as JSON, which it must then be sent as.
    pub is_json: bool,
    pub response_mode: ResponseMode,
    /// This is set if the answer may show objects that the provider has stored for the caller.
    pub recorder: Option<Box<OwnerRecorder>>,
}

/// The way in which a provider's answer becomes the client's.
pub enum ResponseMode {
    /// The answer is in the client's format already. With `hide_usage`, only the gateway asked for
    /// its usage.
    Verbatim {
        hide_usage: bool,
    },
    Chat {
        model: String,
        include_usage: bool,
    },
    Embeddings {
        model: String,
        request: Object,
    },
    Images {
        model: String,
    },
}

impl UpstreamRequest {
    /// Whether a provider of one format can serve this kind of request from a client of another.
    pub fn is_supported(client: ApiFormat, kind: &InferenceKind, provider: ApiFormat) -> bool {
        client == provider
            || *kind == InferenceKind::Chat
            || (provider == ApiFormat::Gemini
                && matches!(kind, InferenceKind::Embeddings | InferenceKind::Images))
    }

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
            version: request.endpoint.version.or(Some(wire::default_version(provider.spec.format))),
            path: request.endpoint.path.clone(),
            query: pairs.join("&"),
            body,
            is_json: false,
            response_mode: ResponseMode::Verbatim { hide_usage: false },
            recorder: None,
        }
    }
}
