//! Holds the providers, aliases and prices of one config.

use std::sync::Arc;

use greenroom_access::Directory;
use greenroom_config::{Alias, Llm, ProviderSpec};

use crate::provider::Provider;

/// The providers and settings of one config. A reload replaces it as a whole.
pub struct ProviderRegistry {
    pub(crate) settings: Llm,
    /// The providers, sorted by name.
    pub(crate) providers: Vec<Arc<Provider>>,
    /// The principals of the same config.
    pub(crate) directory: Arc<Directory>,
}

impl ProviderRegistry {
    /// Makes the registry of a config. An `earlier` provider whose settings are unchanged is kept,
    /// with its health and its models.
    pub(crate) fn new(settings: Llm, directory: Arc<Directory>, earlier: &[Arc<Provider>]) -> Self {
        let provider = |spec: &ProviderSpec| {
            let kept = earlier.iter().find(|provider| provider.spec == *spec);
            kept.cloned().unwrap_or_else(|| Arc::new(Provider::new(spec.clone())))
        };
        let providers = settings.providers.iter().map(provider).collect();
        Self { settings, providers, directory }
    }

    /// Whether an alias leads to the model with this full name.
    pub(crate) fn is_aliased(&self, name: &str) -> bool {
        self.settings.aliases.values().flat_map(Alias::models).any(|each| each == name)
    }

    /// Returns the provider with this name.
    pub(crate) fn provider(&self, name: &str) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.spec.name == name)
    }
}
