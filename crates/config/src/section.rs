//! Reads a map whose keys are fixed. A key that nobody reads is an error, since a misspelt
//! `denyTools` must not open access.

use super::error::{ConfigError, Result, nearest, quote, suggest};
use super::field::Field;
use super::scope::Scope;

/// The keys that a section may have.
pub type Keys = &'static [&'static str];

/// A map in a config, all of whose keys are known.
pub struct Section<'a> {
    keys: Keys,
    entries: Vec<Field<'a>>,
}

impl<'a> Section<'a> {
    /// Reads a map, and refuses any key that is not in `keys`.
    pub fn new(field: Field<'a>, keys: Keys) -> Result<Self> {
        Self::tolerating(field, keys, |_| false)
    }

    /// Reads a map as `new` does, but only warns of the unknown keys that are `foreign`.
    pub fn tolerating(
        field: Field<'a>,
        keys: Keys,
        foreign: impl Fn(Field) -> bool,
    ) -> Result<Self> {
        let (entries, others): (Vec<_>, Vec<_>) =
            field.entries()?.into_iter().partition(|entry| keys.contains(&entry.key));
        if let Some(&unknown) = others.iter().find(|&&entry| !foreign(entry)) {
            return Err(unknown_key(unknown, keys));
        }
        if let Some(first) = others.first() {
            let names: Vec<_> = others.iter().map(|entry| quote(entry.key)).collect();
            first.warn(format!("ignoring keys meant for an MCP client: {}", names.join(", ")));
        }
        Ok(Self { keys, entries })
    }

    /// Returns the same section with its values expanded in `scope`.
    pub fn within(&self, scope: &'a Scope) -> Self {
        let entries = self.entries.iter().map(|&entry| Field { scope, ..entry }).collect();
        Self { keys: self.keys, entries }
    }

    /// Returns the key's field, even if it has no value.
    pub fn written(&self, key: &str) -> Option<Field<'a>> {
        debug_assert!(self.keys.contains(&key), "`{key}` is not among this section's keys");
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    /// Returns the key's field, if it has a value.
    pub fn field(&self, key: &str) -> Option<Field<'a>> {
        self.written(key).filter(|field| !field.node.is_null())
    }

    /// Returns the field of a key that has two spellings.
    pub fn either(&self, key: &str, synonym: &str) -> Result<Option<Field<'a>>> {
        match (self.field(key), self.field(synonym)) {
            (Some(first), Some(second)) if first.raw()? != second.raw()? => {
                Err(second.error(format!("means the same as `{key}`; keep one of them")))
            }
            (first, second) => Ok(first.or(second)),
        }
    }

    /// Reads the key's value, if it has one.
    pub fn get<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.field(key).map(read).transpose()
    }

    /// Reads a key as `get` does, but a lenient load skips it if its file or variable is missing.
    pub fn get_or_skip<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.field(key).map_or(Ok(None), |field| field.scope.context.skip_if_missing(read(field)))
    }

    /// Reads a key as `get` does. If a partial reload lacks its file or variable, it warns of the
    /// `consequence` and returns the `fallback`.
    pub fn get_or_fall_back<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
        consequence: &str,
        fallback: Option<T>,
    ) -> Result<Option<T>> {
        let Some(field) = self.field(key) else { return Ok(None) };
        field.scope.context.fall_back(read(field).map(Some), consequence, |_| Ok(fallback))
    }

    /// Reads a key that cannot be turned off safely. If a partial reload lacks its file or
    /// variable, it keeps the `running` value.
    pub fn get_or_keep<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
        running: Option<T>,
    ) -> Result<Option<T>> {
        self.get_or_fall_back(key, read, &format!("`{key}` keeps its running value"), running)
    }

    /// Does what `set` does, but keeps the `running` value where `get_or_keep` would.
    pub fn set_or_keep<T: Clone>(
        &self,
        key: &str,
        slot: &mut T,
        read: impl FnOnce(Field<'a>) -> Result<T>,
        running: &T,
    ) -> Result<()> {
        if let Some(value) = self.get_or_keep(key, read, Some(running.clone()))? {
            *slot = value;
        }
        Ok(())
    }

    /// Reads the key's value into `slot`, which keeps its default if the key is absent.
    pub fn set<T>(
        &self,
        key: &str,
        slot: &mut T,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<()> {
        if let Some(value) = self.get(key, read)? {
            *slot = value;
        }
        Ok(())
    }
}

/// Returns the field of an allow list, and refuses a key with no value. A list whose items were all
/// deleted must not come to mean "everything".
pub fn allow_list<'a>(section: &Section<'a>, key: &str) -> Result<Option<Field<'a>>> {
    match section.written(key) {
        Some(field) if field.node.is_null() => {
            Err(field.error("has no value; write [] for none, or [\"*\"] for all"))
        }
        field => Ok(field),
    }
}

fn unknown_key(entry: Field, keys: Keys) -> ConfigError {
    if nearest(entry.key, keys).is_none()
        && let Err(stray) = entry.with_value()
    {
        return stray;
    }
    entry.location.error(format!("unknown key {}; {}", quote(entry.key), suggest(entry.key, keys)))
}
