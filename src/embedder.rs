//! Lets tool search use a model provider, although the MCP and model services do not know each other.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use greenroom_llm::LlmService;
use greenroom_mcp::{Embedder, Vector};
use greenroom_net::CallError;

/// Embeds texts with the providers of the config in force.
pub struct ProviderEmbedder(pub &'static LlmService);

impl Embedder for ProviderEmbedder {
    fn identity(&self, model: &str) -> Option<String> {
        Some(self.0.embedding_model(model)?.identity())
    }

    fn embed<'a>(
        &'a self,
        model: &'a str,
        texts: &'a [&'a str],
        timeout: Duration,
    ) -> LocalBoxFuture<'a, Result<Vec<Vector>, CallError>> {
        Box::pin(async move {
            let gone = || CallError::Down("its provider has left the config".into());
            self.0.embedding_model(model).ok_or_else(gone)?.embed(texts, timeout).await
        })
    }
}
