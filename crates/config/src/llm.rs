//! Reads the model settings: `providers`, `modelAliases`, `pricing` and `retry`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use greenroom_llm_format::ApiFormat;
use greenroom_net::http::unconfigured_url;
use greenroom_protocol::spec::{Endpoint, Transport};
use serde::Serialize;
use url::Url;

use super::error::{Result, suggest};
use super::field::Field;
use super::money::Usd;
use super::pattern::Pattern;
use super::section::{Keys, Section};
use super::transport;

const PROVIDER_KEYS: Keys = &[
    "type",
    "baseUrl",
    "apiKey",
    "headers",
    "models",
    "discovery",
    "paths",
    "shared",
    "idleTimeout",
];
const PRICE_KEYS: Keys = &["inputPerM", "outputPerM", "cacheReadPerM", "cacheWritePerM"];
const TYPES: [(&str, ApiFormat); 3] = [
    ("openai", ApiFormat::OpenAi),
    ("anthropic", ApiFormat::Anthropic),
    ("gemini", ApiFormat::Gemini),
];
/// The first segments of the gateway's own routes.
const RESERVED: Keys =
    &["v1", "mcp", "sse", "admin", "metrics", "healthz", "readyz", "oauth", "tunnel"];
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_RETRIES: u64 = 10;

/// The settings for model calls.
#[derive(Clone)]
pub struct Llm {
    /// The providers, sorted by name.
    pub providers: Vec<ProviderSpec>,
    /// The targets of each alias, as `provider/model` of a provider that exists. Only a partial
    /// reload leaves an alias with none.
    pub aliases: BTreeMap<String, Vec<String>>,
    /// The price for each glob of models, the most specific first.
    pub pricing: Vec<(Pattern, Price)>,
    /// How often each target is tried again after the first try.
    pub retries: u32,
    pub backoff: Duration,
}

/// The settings of one provider. It has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq)]
pub struct ProviderSpec {
    pub name: String,
    pub format: ApiFormat,
    pub base_url: Url,
    /// The headers to send, including the one with the provider's key.
    pub headers: BTreeMap<String, String>,
    pub models: Vec<String>,
    pub discovery: bool,
    /// The further paths that the provider's native route forwards.
    pub paths: Vec<Pattern>,
    /// The ids of stored objects that everyone who may use the provider may read. There are none by
    /// default.
    pub shared: Vec<Pattern>,
    pub idle_timeout: Duration,
    /// The text of `caFile`.
    pub extra_roots: Option<String>,
    /// The values that may be secrets, the longest first.
    pub secrets: Vec<String>,
    /// The credentials that can be told only by the variable or the file that they came from.
    pub substituted_credentials: Vec<String>,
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

impl ProviderSpec {
    /// Returns the provider's `type`, as the config spells it.
    pub fn type_name(&self) -> &'static str {
        TYPES.iter().find(|(_, format)| *format == self.format).map_or("", |(name, _)| name)
    }

    /// Returns the text with each of the provider's secrets masked.
    pub fn mask(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

/// Reads the model settings. Only a partial reload takes anything from `running`.
pub fn read(root: &Section, extra_roots: Option<&String>, running: &Llm) -> Result<Llm> {
    let mut llm = Llm::default();
    for entry in root.get("providers", Field::entries)?.unwrap_or_default() {
        let consequence = format!("calls to the provider `{}` fail", entry.key);
        let spec = entry
            .scope
            .context
            .fall_back(provider(entry), consequence, |_| unusable(entry, running))?;
        llm.providers.push(ProviderSpec { extra_roots: extra_roots.cloned(), ..spec });
    }
    llm.providers.sort_by(|a, b| a.name.cmp(&b.name));
    let names: Vec<&str> = llm.providers.iter().map(|provider| provider.name.as_str()).collect();
    for alias in root.get("modelAliases", Field::entries)?.unwrap_or_default() {
        let consequence = format!("the alias `{}` leads to no model", alias.key);
        let targets = alias
            .scope
            .context
            .fall_back(targets(alias, &names), consequence, |_| Ok(Vec::new()))?;
        llm.aliases.insert(alias.key.into(), targets);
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

fn targets(alias: Field, providers: &[&str]) -> Result<Vec<String>> {
    let targets = alias.with_value()?.each(|field| target(field, providers))?;
    if targets.is_empty() {
        return Err(alias.error("needs at least one `provider/model`"));
    }
    Ok(targets)
}

/// Returns the stand-in for a provider that lacks a file or variable. It has no address and no
/// key. It keeps its name and models, so that calls for them fail and go to no other provider.
fn unusable(entry: Field, running: &Llm) -> Result<ProviderSpec> {
    let section = Section::new(entry, PROVIDER_KEYS)?;
    let earlier = running.providers.iter().find(|it| it.name == entry.key);
    let format = section.get("type", |field| field.choice(&TYPES)).ok().flatten();
    let models =
        section.get("models", Field::words).unwrap_or_else(|_| earlier.map(|it| it.models.clone()));
    Ok(ProviderSpec {
        name: entry.key.into(),
        format: format.or(earlier.map(|it| it.format)).unwrap_or(ApiFormat::OpenAi),
        base_url: unconfigured_url(),
        headers: BTreeMap::new(),
        discovery: models.is_none(),
        models: models.unwrap_or_default(),
        paths: Vec::new(),
        shared: Vec::new(),
        idle_timeout: DEFAULT_IDLE_TIMEOUT,
        extra_roots: None,
        secrets: Vec::new(),
        substituted_credentials: Vec::new(),
    })
}

fn provider(entry: Field) -> Result<ProviderSpec> {
    let name = entry.key;
    let plain = name.starts_with(char::is_alphanumeric)
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if !plain {
        return Err(
            entry.error("is part of a URL, so its name takes letters, digits, `-`, `_` and `.`")
        );
    } else if RESERVED.contains(&name) {
        return Err(entry
            .error(format!("would hide the gateway's own route /{name}; give it another name")));
    }
    let section = Section::new(entry, PROVIDER_KEYS)?;
    let format = section.get("type", |field| field.choice(&TYPES))?;
    let format =
        format.ok_or_else(|| entry.error("needs a `type`: openai, anthropic or gemini"))?;
    let (vendor, key_header, scheme) = match format {
        ApiFormat::OpenAi => ("https://api.openai.com", "authorization", "Bearer "),
        ApiFormat::Anthropic => ("https://api.anthropic.com", "x-api-key", ""),
        ApiFormat::Gemini => ("https://generativelanguage.googleapis.com", "x-goog-api-key", ""),
    };
    let mut base_url = section
        .get_or_skip("baseUrl", Field::url)?
        .or(vendor.parse().ok())
        .ok_or_else(|| entry.error("needs a `baseUrl`"))?;
    let mut headers = section.get_or_skip("headers", transport::headers)?.unwrap_or_default();
    if let Some(basic) = transport::take_credentials(&mut base_url) {
        headers.insert("authorization".into(), basic);
    }
    if let Some(key) = section.get_or_skip("apiKey", api_key)? {
        headers.insert(key_header.into(), format!("{scheme}{key}"));
    }
    let models = section.get("models", Field::words)?;
    let path = |field: Field| {
        Pattern::new(field.word()?.trim_start_matches('/'))
            .ok_or_else(|| field.error("is not a valid glob"))
    };
    let endpoint = Endpoint {
        url: base_url.clone(),
        flavor: None,
        headers: headers.clone(),
        forward_headers: Vec::new(),
        extra_roots: None,
    };
    let (transport, from_file) = (Transport::Http(endpoint), Default::default());
    Ok(ProviderSpec {
        secrets: super::secrets::gather(&transport, entry.scope, &from_file),
        substituted_credentials: super::secrets::substituted_credentials(
            &transport,
            entry.scope,
            &from_file,
        ),
        name: name.into(),
        format,
        base_url,
        headers,
        discovery: section.get("discovery", Field::flag)?.unwrap_or(models.is_none()),
        models: models.unwrap_or_default(),
        paths: section.get("paths", |field| field.list(path))?.unwrap_or_default(),
        shared: section.get("shared", |field| field.list(path))?.unwrap_or_default(),
        idle_timeout: section.get("idleTimeout", Field::timeout)?.unwrap_or(DEFAULT_IDLE_TIMEOUT),
        extra_roots: None,
    })
}

fn api_key(field: Field) -> Result<String> {
    let key = Some(field.secret()?).filter(|key| key.bytes().all(|byte| byte.is_ascii_graphic()));
    key.ok_or_else(|| field.error("must be ASCII with no spaces, since it travels in a header"))
}

/// Reads a `provider/model` whose provider is among `providers`.
pub fn target(field: Field, providers: &[&str]) -> Result<String> {
    let text = field.word()?;
    match text.split_once('/') {
        Some((provider, model)) if providers.contains(&provider) && !model.is_empty() => Ok(text),
        Some((provider, _)) if !providers.contains(&provider) => Err(field.error(format!(
            "names `{provider}`, which is not in `providers`; {}",
            suggest(provider, providers)
        ))),
        _ => Err(field.error("takes `provider/model`")),
    }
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
