//! Addresses a vendor's own service, or a server that has the same paths.

use std::borrow::Cow;
use std::collections::BTreeSet;

use greenroom_config::ProviderSpec;
use greenroom_llm_format::{Api, ApiFormat};

use super::error::SendError;
use super::incoming::Incoming;
use super::outgoing::{Outgoing, Route, with_queries};
use super::transport::{HttpRequest, Transport};
use crate::pager::Pager;
use crate::wire;

/// The paths of one provider.
pub struct Vendor {
    format: ApiFormat,
    /// The path of `baseUrl`, without its version if that is the usual one.
    root: String,
    /// True if the API's paths follow `root` directly, with no version between.
    is_complete: bool,
    /// The query of `baseUrl`.
    query: String,
}

impl Vendor {
    /// Reads the provider's `baseUrl`.
    pub fn new(spec: &ProviderSpec) -> Self {
        let (root, is_complete) = split_root(spec.base_url.path(), spec.format);
        let query = spec.base_url.query().unwrap_or_default().into();
        Self { format: spec.format, root: root.into(), is_complete, query }
    }

    fn location(&self, version: Option<&str>, path: &str, queries: [&str; 2]) -> String {
        let mut location = String::with_capacity(64) + &self.root;
        for segment in version.filter(|_| !self.is_complete).into_iter().chain([path]) {
            location.extend(["/", segment]);
        }
        with_queries(location, [self.query.as_str()].into_iter().chain(queries))
    }

    /// Sends a request as it is.
    pub async fn send(
        &self,
        transport: &Transport,
        request: Outgoing<'_>,
    ) -> Result<Incoming, SendError> {
        let Outgoing { key, route, version, model, query, headers, body, .. } = request;
        let path = path(route, self.format, model).ok_or(SendError::NoRoute)?;
        let usual =
            (!matches!(route, Route::Path { .. })).then(|| wire::default_version(self.format));
        let location = self.location(version.or(usual), &path, [query, route.framing(query)]);
        let request = HttpRequest { method: route.method(), location, headers, body };
        Ok(Incoming::new(transport.send(key, request).await?))
    }

    /// Returns the ids on all the pages of the provider's list.
    pub async fn list_models(
        &self,
        transport: &Transport,
        key: usize,
    ) -> Result<BTreeSet<String>, SendError> {
        let (mut found, mut pager) = (BTreeSet::new(), Pager::new(self.format, String::new()));
        let version = Some(wire::default_version(self.format));
        while let Some(query) = pager.query() {
            let page = transport.get(key, self.location(version, "models", [query, ""])).await?;
            found.extend(pager.read(page)?.ids);
        }
        Ok(found)
    }
}

/// Returns a route's path below the version, if the vendor has one.
pub fn path<'a>(route: Route<'a>, format: ApiFormat, model: &str) -> Option<Cow<'a, str>> {
    let gemini = |verb| wire::gemini_path(model, verb).into();
    Some(match route {
        Route::Generate { api: Api::Chat, .. } => "chat/completions".into(),
        Route::Generate { api: Api::Responses, .. } => "responses".into(),
        Route::Generate { api: Api::Messages, .. } => "messages".into(),
        Route::Generate { api: Api::Gemini, stream: false } => gemini("generateContent"),
        Route::Generate { api: Api::Gemini, stream: true } => gemini("streamGenerateContent"),
        Route::CountTokens(Api::Responses) => "responses/input_tokens".into(),
        Route::CountTokens(Api::Messages) => "messages/count_tokens".into(),
        Route::CountTokens(Api::Gemini) => gemini("countTokens"),
        Route::Embeddings if format == ApiFormat::Gemini => gemini("batchEmbedContents"),
        Route::Embeddings => "embeddings".into(),
        Route::Path { path, .. } => path.into(),
        Route::Generate { api: Api::Converse, .. }
        | Route::CountTokens(Api::Chat | Api::Converse) => return None,
    })
}

/// Returns the part of a base URL's path that all requests start with, and whether no version is to
/// follow it.
fn split_root(path: &str, format: ApiFormat) -> (&str, bool) {
    let path = path.trim_end_matches('/');
    // Portals show the whole URL of one operation.
    let operation = ["/chat/completions", "/responses", "/v1/messages"]
        .iter()
        .find_map(|it| path.strip_suffix(it));
    let is_whole = operation.is_some() && format == ApiFormat::OpenAi;
    let path = operation.unwrap_or(path);
    let usual =
        path.strip_suffix(wire::default_version(format)).and_then(|it| it.strip_suffix('/'));
    if let Some(root) = path.strip_suffix("/v1").or(usual) {
        return (root, false);
    }
    let is_version = |segment: &str| {
        segment
            .strip_prefix('v')
            .is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
    };
    let is_complete = match path.rsplit('/').take(3).collect::<Vec<_>>()[..] {
        [last, ..] if is_version(last) => true,
        _ if format != ApiFormat::OpenAi => false,
        ["openai", version, ..] => is_version(version),
        [_, "deployments", "openai"] | ["openapi", "endpoints", ..] | ["serving-endpoints", ..] => {
            true
        }
        _ => false,
    };
    (path, is_complete || is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_added_only_where_the_base_url_lacks_one() {
        for (path, expected) in [
            ("/", ("", false)),
            ("/v1/", ("", false)),
            ("/api", ("/api", false)),
            ("/openai", ("/openai", false)),
            ("/openai/v1", ("/openai", false)),
            ("/v1/account/gateway/mistral", ("/v1/account/gateway/mistral", false)),
            ("/v1/chat/completions", ("", false)),
            ("/inference/chat/completions", ("/inference", true)),
            ("/api/paas/v4", ("/api/paas/v4", true)),
            ("/v1beta/openai/", ("/v1beta/openai", true)),
            ("/v1/openai", ("/v1/openai", true)),
            ("/openai/deployments/m", ("/openai/deployments/m", true)),
            ("/openai/deployments/m/chat/completions", ("/openai/deployments/m", true)),
            ("/v1/projects/p/endpoints/openapi", ("/v1/projects/p/endpoints/openapi", true)),
            ("/serving-endpoints", ("/serving-endpoints", true)),
        ] {
            assert_eq!(split_root(path, ApiFormat::OpenAi), expected, "{path}");
        }
        assert_eq!(split_root("/v1/messages", ApiFormat::Anthropic), ("", false));
        assert_eq!(split_root("/v1beta", ApiFormat::Gemini), ("", false));
    }
}
