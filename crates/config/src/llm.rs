//! Reads the model settings: `providers`, `modelAliases`, `pricing` and `retry`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::alias::{self, Alias};
use super::error::Result;
use super::field::Field;
use super::money::Usd;
use super::pattern::Pattern;
use super::provider::{self, ProviderSpec};
use super::section::{Keys, Section};

const PRICE_KEYS: Keys = &["inputPerM", "outputPerM", "cacheReadPerM", "cacheWritePerM"];
const MAX_RETRIES: u64 = 10;

/// The settings for model calls.
#[derive(Clone)]
pub struct Llm {
    /// The providers, sorted by name.
    pub providers: Vec<ProviderSpec>,
    /// The aliases, by name.
    pub aliases: BTreeMap<String, Alias>,
    /// The price for each glob of models, the most specific first.
    pub pricing: Vec<(Pattern, Price)>,
    /// How often each target is tried again after the first try.
    pub retries: u32,
    pub backoff: Duration,
}

/// A model's price for a million tokens of each kind.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Price {
    pub input_per_m: Usd,
    pub output_per_m: Usd,
    pub cache_read_per_m: Usd,
    pub cache_write_per_m: Usd,
}

impl Default for Llm {
    fn default() -> Self {
        let (providers, aliases, pricing) = Default::default();
        Self { providers, aliases, pricing, retries: 1, backoff: Duration::from_millis(250) }
    }
}

impl Llm {
    /// Returns the price of `provider/model`, if it has one.
    pub fn price(&self, model: &str) -> Option<Price> {
        self.pricing.iter().find(|(pattern, _)| pattern.matches(model)).map(|(_, price)| *price)
    }
}

/// Reads the model settings. Only a partial reload takes anything from `running`.
pub fn read(root: &Section, extra_roots: Option<&String>, running: &Llm) -> Result<Llm> {
    let mut llm = Llm::default();
    for entry in root.get("providers", Field::entries)?.unwrap_or_default() {
        let consequence = format!("calls to the provider `{}` fail", entry.key);
        let earlier = running.providers.iter().find(|it| it.name == entry.key);
        let unusable = |_: &_| provider::unusable(entry, earlier);
        let spec = entry.scope.context.fall_back(provider::read(entry), consequence, unusable)?;
        llm.providers.push(ProviderSpec { extra_roots: extra_roots.cloned(), ..spec });
    }
    llm.providers.sort_by(|a, b| a.name.cmp(&b.name));
    let names: Vec<&str> = llm.providers.iter().map(|provider| provider.name.as_str()).collect();
    for entry in root.get("modelAliases", Field::entries)?.unwrap_or_default() {
        let consequence = format!("the alias `{}` leads to no model", entry.key);
        let read = alias::read(entry, &names);
        let alias = entry.scope.context.fall_back(read, consequence, |_| Ok(Alias::default()))?;
        llm.aliases.insert(entry.key.into(), alias);
    }
    for entry in root.get("pricing", Field::entries)?.unwrap_or_default() {
        let spelt = entry.key.split(['*', '?', '[', '{']).next().unwrap_or_default();
        let mut prefixes = names.iter().map(|name| format!("{name}/"));
        if !prefixes.any(|prefix| prefix.starts_with(spelt) || spelt.starts_with(&prefix)) {
            entry.warn(format!("the price of `{}` fits no model of any provider", entry.key));
        }
        let pattern = super::pattern::of_models(entry, entry.key)?;
        let earlier = running.pricing.iter().find(|(it, _)| it.text() == pattern.text());
        let consequence = "that price keeps its running value, if it has one";
        let kept = |_: &_| Ok(earlier.map(|(_, price)| *price));
        let price = entry.scope.context.fall_back(price(entry).map(Some), consequence, kept)?;
        llm.pricing.extend(price.map(|price| (pattern, price)));
    }
    llm.pricing.sort_by_key(|(pattern, _)| Reverse(pattern.specificity()));
    if let Some(retry) = root.get("retry", |field| Section::new(field, &["attempts", "backoff"]))? {
        let attempts = |field: Field| match field.number()? {
            attempts @ 0..=MAX_RETRIES => Ok(attempts as u32),
            _ => Err(field.error(format!("may be at most {MAX_RETRIES}"))),
        };
        retry.set_or_keep("attempts", &mut llm.retries, attempts, &running.retries)?;
        retry.set_or_keep("backoff", &mut llm.backoff, Field::duration, &running.backoff)?;
    }
    Ok(llm)
}

fn price(entry: Field) -> Result<Price> {
    let section = Section::new(entry, PRICE_KEYS)?;
    let (input, output) =
        (section.get("inputPerM", Usd::read)?, section.get("outputPerM", Usd::read)?);
    if input.or(output).is_none() {
        return Err(entry.error("needs `inputPerM` or `outputPerM`"));
    }
    let input_per_m = input.unwrap_or_default();
    Ok(Price {
        input_per_m,
        output_per_m: output.unwrap_or_default(),
        cache_read_per_m: section.get("cacheReadPerM", Usd::read)?.unwrap_or(input_per_m),
        cache_write_per_m: section.get("cacheWritePerM", Usd::read)?.unwrap_or(input_per_m),
    })
}
