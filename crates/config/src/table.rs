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

    /// As `get`, for a file that only a diagnosis can do without.
    pub fn get_file<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.field(key).map_or(Ok(None), |field| field.scope.journal.excuse_file(read(field)))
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
