//! From the model that a caller names to the targets that it may use and can pay for, in order.

use std::sync::Arc;

use futures_util::future::join_all;
use greenroom_config::Price;
use greenroom_storage::{Limit, Unit};
use greenroom_telemetry::excerpt;
use greenroom_util::clock;

use crate::error::LlmError;
use crate::provider::Provider;
use crate::request::LlmRequest;

#[derive(Clone)]
pub struct Target {
    pub provider: Arc<Provider>,
    /// `provider/model`.
    pub name: Arc<str>,
    pub price: Option<Price>,
}

impl Target {
    /// The provider's own id.
    pub fn model(&self) -> &str {
        &self.name[self.provider.spec.name.len() + 1..]
    }
}

impl LlmRequest {
    /// None if the caller may not use it, or if this is another provider's native route.
    pub(super) fn target(&self, provider: &Arc<Provider>, model: &str) -> Option<Target> {
        let name: Arc<str> = format!("{}/{model}", provider.spec.name).into();
        let here =
            self.endpoint.provider.as_ref().is_none_or(|native| Arc::ptr_eq(native, provider));
        let allowed = here && self.identity.principal.policy.rules.allows_model(&name);
        allowed.then(|| Target {
            provider: provider.clone(),
            price: self.registry.settings.price(&name),
            name,
        })
    }

    /// Whether any of a provider's models is open to the caller.
    pub(super) fn may_use(&self, provider: &Arc<Provider>) -> bool {
        std::iter::once("*".into())
            .chain(provider.models())
            .any(|model| self.target(provider, &model).is_some())
    }

    /// Whether the caller's rules leave out none of a provider's models.
    pub(super) fn may_use_all(&self, provider: &Arc<Provider>) -> bool {
        // Only a rule that ends in a bare `*` matches both.
        ["*", "any/model"].iter().all(|model| self.target(provider, model).is_some())
    }

    pub(super) fn alias_targets(&self, targets: &[String]) -> Vec<Target> {
        let parts = targets.iter().filter_map(|target| target.split_once('/'));
        parts
            .filter_map(|(provider, model)| self.target(self.registry.provider(provider)?, model))
            .collect()
    }

    pub(super) async fn resolve(&self, asked: &str) -> Result<Vec<Target>, LlmError> {
        let mut targets = self.look_up(asked, self.endpoint.provider.as_ref(), false);
        if targets.is_empty() {
            join_all(self.registry.providers.iter().map(|provider| provider.discovered())).await;
            targets = self.look_up(asked, self.endpoint.provider.as_ref(), true);
        }
        if targets.is_empty() {
            return Err(LlmError::NoModel(excerpt(asked)));
        }
        Ok(targets)
    }

    /// Resolves a further model in a request that is going to this provider.
    pub(super) async fn resolve_at(
        &self,
        provider: &Arc<Provider>,
        asked: &str,
    ) -> Result<Target, LlmError> {
        provider.discovered().await;
        let first = |trusting| self.look_up(asked, Some(provider), trusting).into_iter().next();
        first(false).or_else(|| first(true)).ok_or_else(|| LlmError::NoModel(excerpt(asked)))
    }

    /// With `trusting`, a provider whose list could not be had is taken to have the model.
    fn look_up(&self, asked: &str, only: Option<&Arc<Provider>>, trusting: bool) -> Vec<Target> {
        let is_wanted = |target: &Target| only.is_none_or(|it| Arc::ptr_eq(it, &target.provider));
        let aliases = &self.registry.settings.aliases;
        let mut aliased =
            aliases.get(asked).map(|targets| self.alias_targets(targets)).unwrap_or_default();
        aliased.retain(is_wanted);
        if !aliased.is_empty() {
            return aliased;
        }
        let listed = |provider: &Arc<Provider>, model: &str, trusting: bool| {
            let target = self.target(provider, model).filter(is_wanted)?;
            let in_alias = || aliases.values().flatten().any(|each| **each == *target.name);
            (provider.lists(model).unwrap_or(trusting && is_plain(model)) || in_alias())
                .then_some(target)
        };
        let qualified = asked.split_once('/').and_then(|(provider, model)| {
            listed(self.registry.provider(provider)?, model, trusting)
        });
        let bare = || {
            self.registry
                .providers
                .iter()
                .find_map(|provider| listed(provider, asked, trusting && only.is_some()))
        };
        qualified.or_else(bare).into_iter().collect()
    }

    /// Drops the targets that would add to a cost budget that is spent, or by an unknown amount.
    pub(super) async fn affordable(
        &self,
        mut targets: Vec<Target>,
    ) -> Result<Vec<Target>, LlmError> {
        let principal = &self.identity.principal;
        let budgets: Vec<Limit> =
            principal.budgets.iter().filter(|limit| limit.unit == Unit::Cost).copied().collect();
        let Some(first) = targets.first().filter(|_| !budgets.is_empty()) else {
            return Ok(targets);
        };
        let unpriced = LlmError::Unpriced(first.name.clone());
        targets.retain(|target| target.price.is_some());
        if targets.is_empty() {
            return Err(unpriced);
        }
        if targets.iter().all(|target| target.price == Some(Price::default())) {
            return Ok(targets);
        }
        if let Err(spent) = self
            .services
            .accounting
            .quota
            .counters
            .check(&principal.account, &budgets, clock::now())
            .await
        {
            targets.retain(|target| target.price == Some(Price::default()));
            if targets.is_empty() {
                return Err(spent.into());
            }
        }
        Ok(targets)
    }
}

/// A name that nobody has listed goes into paths, counters and metrics.
fn is_plain(model: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@".contains(&byte);
    (1..=128).contains(&model.len()) && model.bytes().all(legal) && !model.contains("..")
}
