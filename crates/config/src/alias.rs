//! Reads one entry of `modelAliases`.

use serde::Serialize;

use super::error::{Result, suggest};
use super::field::Field;
use super::section::Section;
use super::tree::Value;

const MAX_WEIGHT: u64 = 1_000_000;

/// A name for one or more models.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Alias {
    /// The targets in the config's order. Only a partial reload leaves an alias with none.
    pub targets: Vec<AliasTarget>,
    /// True if the targets share the calls by weight. Otherwise they are tried in order.
    pub is_weighted: bool,
}

/// One of the models that an alias leads to.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AliasTarget {
    /// The `provider/model` of a provider that exists.
    pub model: String,
    /// The target's share of the calls, 1 by default. With 0, it serves only when the others fail.
    pub weight: u32,
}

impl Alias {
    /// Returns the `provider/model` of each target.
    pub fn models(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|target| target.model.as_str())
    }
}

/// Reads an alias, which is one model, a list of them, or `{targets: [...]}`.
pub fn read(entry: Field, providers: &[&str]) -> Result<Alias> {
    let is_weighted = is_map(entry);
    let targets = if is_weighted {
        weighted_targets(entry, providers)?
    } else {
        entry.with_value()?.each(|field| match is_map(field) {
            true => Err(field.error("takes weights only as `{targets: [{model, weight}, ...]}`")),
            false => Ok(AliasTarget { model: target(field, providers)?, weight: 1 }),
        })?
    };
    if targets.is_empty() {
        return Err(entry.error("needs at least one `provider/model`"));
    } else if targets.iter().all(|target| target.weight == 0) {
        return Err(entry.error("needs a target whose `weight` is above 0"));
    }
    Ok(Alias { targets, is_weighted })
}

fn is_map(field: Field) -> bool {
    matches!(field.node.value, Value::Map(_))
}

fn weighted_targets(entry: Field, providers: &[&str]) -> Result<Vec<AliasTarget>> {
    let items = Section::new(entry, &["targets"])?.get("targets", Field::items)?;
    let mut targets: Vec<AliasTarget> = Vec::new();
    for item in items.unwrap_or_default() {
        let next = weighted_target(item, providers)?;
        if targets.iter().any(|earlier| earlier.model == next.model) {
            return Err(item.error(format!("has `{}` twice; give it one `weight`", next.model)));
        }
        targets.push(next);
    }
    Ok(targets)
}

fn weighted_target(item: Field, providers: &[&str]) -> Result<AliasTarget> {
    if !is_map(item) {
        return Ok(AliasTarget { model: target(item, providers)?, weight: 1 });
    }
    let section = Section::new(item, &["model", "weight"])?;
    let weight = |field: Field| match field.number()? {
        weight @ 0..=MAX_WEIGHT => Ok(weight as u32),
        _ => Err(field.error(format!("may be at most {MAX_WEIGHT}"))),
    };
    let model = section.get("model", |field| target(field, providers))?;
    Ok(AliasTarget {
        model: model.ok_or_else(|| item.error("needs a `model` in each item"))?,
        weight: section.get("weight", weight)?.unwrap_or(1),
    })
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
