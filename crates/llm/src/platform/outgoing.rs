//! Describes a request for a provider, in terms that are the same on every platform.

use std::cell::Cell;

use actix_web::http::Method;
use actix_web::http::header::HeaderMap;
use bytes::Bytes;
use greenroom_llm_format::Api;

/// A request, written as the vendor's own service takes it.
#[derive(Clone)]
pub struct Outgoing<'a> {
    /// The index of the provider's key.
    pub key: usize,
    pub route: Route<'a>,
    /// The version segment. With none, a `Path` has none, and any other route has the usual one.
    pub version: Option<&'static str>,
    /// The provider's own id of the model. It is empty if the request has none.
    pub model: &'a str,
    /// The client's query, less any key.
    pub query: &'a str,
    /// The headers to add. A body is labelled as JSON unless they give another type.
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The id of the principal who asks. What a cloud refuses is remembered for each apart.
    pub caller: &'a str,
    /// Where one call takes several requests, this gains the input tokens of each that succeeds. They
    /// are billed even if the call then fails.
    pub billed_tokens: &'a Cell<u64>,
}

/// The operation that a request asks for.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    Generate {
        api: Api,
        stream: bool,
    },
    CountTokens(Api),
    /// The body and the answer are in the provider's `embeddings_format`.
    Embeddings,
    /// This is any other path below the version, which has been checked not to lead out of it.
    Path {
        method: &'a Method,
        path: &'a str,
    },
}

impl Route<'_> {
    /// Returns the API of a generation or a count.
    pub(super) fn api(self) -> Option<Api> {
        match self {
            Self::Generate { api, .. } | Self::CountTokens(api) => Some(api),
            Self::Embeddings | Self::Path { .. } => None,
        }
    }

    /// Returns the HTTP method.
    pub(super) fn method(self) -> Method {
        if let Self::Path { method, .. } = self { method.clone() } else { Method::POST }
    }

    /// Returns the parameter that makes Gemini stream as SSE, unless `query` chooses the framing.
    pub(super) fn framing(self, query: &str) -> &'static str {
        let is_chosen = || {
            url::form_urlencoded::parse(query.as_bytes()).any(|(it, _)| it == "alt" || it == "$alt")
        };
        match self {
            Self::Generate { api: Api::Gemini, stream: true } if !is_chosen() => "alt=sse",
            _ => "",
        }
    }
}

/// Returns a path with those of the queries that are not empty.
pub(super) fn with_queries<'a>(
    mut path: String,
    queries: impl IntoIterator<Item = &'a str>,
) -> String {
    for query in queries.into_iter().filter(|query| !query.is_empty()) {
        path.push(if path.contains('?') { '&' } else { '?' });
        path.push_str(query);
    }
    path
}
