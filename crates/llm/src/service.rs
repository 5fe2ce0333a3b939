//! Keeps the provider registry in force, and offers it to the other services.

use std::sync::Arc;

use arc_swap::ArcSwap;
use greenroom_access::Directory;
use greenroom_api::ProviderReport;
use greenroom_config::Llm;

use crate::dependencies::Dependencies;
use crate::embed::EmbeddingModel;
use crate::registry::ProviderRegistry;

/// Serves model calls. It has no providers until a config has been prepared and committed.
pub struct LlmService {
    pub(crate) dependencies: Dependencies,
    pub(crate) registry: ArcSwap<ProviderRegistry>,
}

impl LlmService {
    /// Makes the service, which lives as long as the process.
    pub fn new(dependencies: Dependencies) -> &'static Self {
        let directory = dependencies.authenticator.directory().clone();
        let registry = ArcSwap::from_pointee(ProviderRegistry::new(Llm::default(), directory, &[]));
        Box::leak(Box::new(Self { dependencies, registry }))
    }

    /// Makes the registry of a config, without putting it in force or calling any provider.
    /// `directory` is the one that was made of the same config.
    pub fn prepare(&self, settings: &Llm, directory: Arc<Directory>) -> ProviderRegistry {
        ProviderRegistry::new(settings.clone(), directory, &self.registry.load().providers)
    }

    /// Puts a registry in force. Its new providers discover their models in tasks on the calling thread.
    pub fn commit(&self, registry: ProviderRegistry) {
        registry.providers.iter().for_each(|provider| provider.start_discovery());
        self.registry.store(Arc::new(registry));
    }

    /// Returns the health and the models of each provider, sorted by name.
    pub fn provider_reports(&self) -> Vec<ProviderReport> {
        self.registry.load().providers.iter().map(|provider| provider.report()).collect()
    }

    /// Returns the embedding model named `provider/model`, if the config in force has that provider.
    pub fn embedding_model(&self, name: &str) -> Option<EmbeddingModel> {
        EmbeddingModel::new(&self.registry.load(), self.dependencies.accounting.telemetry, name)
    }
}
