//! A map whose keys are fixed. A key that nobody reads is an error, since a misspelt `denyTools`
//! must not open access.

use super::error::{ConfigError, Result, nearest, quote, suggest};
use super::field::Field;
use super::scope::Scope;

pub type Keys = &'static [&'static str];

pub struct Section<'a> {
    keys: Keys,
    entries: Vec<Field<'a>>,
}

impl<'a> Section<'a> {
    pub fn new(field: Field<'a>, keys: Keys) -> Result<Self> {
        Self::tolerating(field, keys, |_| false)
    }

    /// Other keys that are `foreign` get a warning in place of an error.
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

    /// The same table, with its values expanded in `scope`.
    pub fn within(&self, scope: &'a Scope) -> Self {
        let entries = self.entries.iter().map(|&entry| Field { scope, ..entry }).collect();
        Self { keys: self.keys, entries }
    }

    /// The key's field, even if it has no value.
    pub fn written(&self, key: &str) -> Option<Field<'a>> {
        debug_assert!(self.keys.contains(&key), "`{key}` is not among this table's keys");
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    pub fn field(&self, key: &str) -> Option<Field<'a>> {
        self.written(key).filter(|field| !field.node.is_null())
    }

    /// The field of a key that has two spellings.
    pub fn either(&self, key: &str, synonym: &str) -> Result<Option<Field<'a>>> {
        match (self.field(key), self.field(synonym)) {
            (Some(first), Some(second)) if first.raw()? != second.raw()? => {
                Err(second.error(format!("means the same as `{key}`; keep one of them")))
            }
            (first, second) => Ok(first.or(second)),
        }
    }

    pub fn get<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.field(key).map(read).transpose()
    }

    /// As `get`, for a key that a lenient load can do without.
    pub fn get_or_excuse<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.field(key).map_or(Ok(None), |field| field.scope.journal.excuse(read(field)))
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
        field.scope.journal.fall_back(read(field).map(Some), consequence, |_| Ok(fallback))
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

    /// Leaves the default in `slot` when the key is absent.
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

fn unknown_key(entry: Field, keys: Keys) -> ConfigError {
    if nearest(entry.key, keys).is_none()
        && let Err(stray) = entry.with_value()
    {
        return stray;
    }
    entry.place.error(format!("unknown key {}; {}", quote(entry.key), suggest(entry.key, keys)))
}
