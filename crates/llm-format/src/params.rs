//! Reading a client's request strictly, so that every refusal names its parameter.

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};
use serde::de::DeserializeOwned;

use super::Rejected;
use super::members::Lenient;

/// An object of the request, with the path that leads to it. A null member counts as absent.
pub struct Params {
    pub object: Object,
    pub path: String,
}

impl Params {
    pub fn root(body: &Object) -> Self {
        Self { object: body.clone(), path: String::new() }
    }

    fn open(value: &Json, path: String) -> Result<Self, Rejected> {
        match value.object() {
            Some(object) => Ok(Self { object, path }),
            None => Err(Rejected::new(&path, "must be an object")),
        }
    }

    pub fn name(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    pub fn reject(&self, key: &str, problem: &str) -> Rejected {
        Rejected::new(&self.name(key), problem)
    }

    pub fn raw(&self, key: &str) -> Option<Json> {
        self.object.present(key).cloned()
    }

    fn read<T>(
        &self,
        key: &str,
        kind: &str,
        read: impl FnOnce(&Json) -> Option<T>,
    ) -> Result<Option<T>, Rejected> {
        let wrong = || self.reject(key, &format!("must be {kind}"));
        self.object.present(key).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    /// `kind` completes "must be".
    pub fn typed<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<Option<T>, Rejected> {
        self.read(key, kind, Json::decode)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, Rejected> {
        self.typed(key, "true or false")
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>, Rejected> {
        self.typed(key, "a number")
    }

    pub fn positive(&self, key: &str) -> Result<Option<u64>, Rejected> {
        self.read(key, "a whole number above 0", |value| value.decode().filter(|count| *count > 0))
    }

    pub fn string(&self, key: &str) -> Result<Option<ByteString>, Rejected> {
        self.read(key, "a string", Json::string)
    }

    pub fn required_string(&self, key: &str) -> Result<ByteString, Rejected> {
        self.string(key)?.ok_or_else(|| self.reject(key, "is required"))
    }

    pub fn strings(&self, key: &str) -> Result<Vec<Json>, Rejected> {
        let strings = self.read(key, "a string or an array of strings", |value| {
            let items = value.items().unwrap_or_else(|| vec![value.clone()]);
            items.iter().all(|item| item.text().starts_with('"')).then_some(items)
        })?;
        Ok(strings.unwrap_or_default())
    }

    pub fn child(&self, key: &str) -> Result<Option<Self>, Rejected> {
        self.object.present(key).map(|value| Self::open(value, self.name(key))).transpose()
    }

    pub fn required_child(&self, key: &str) -> Result<Self, Rejected> {
        self.child(key)?.ok_or_else(|| self.reject(key, "is required"))
    }

    pub fn children(&self, key: &str) -> Result<Vec<Self>, Rejected> {
        let items = self.read(key, "an array", Json::items)?.unwrap_or_default();
        let name = self.name(key);
        items
            .iter()
            .enumerate()
            .map(|(at, item)| Self::open(item, format!("{name}[{at}]")))
            .collect()
    }

    /// Refuses every member but the `known` ones, and those that have a `neutral` value.
    pub fn allow_only(&self, known: &[&str], neutral: &[(&str, &str)]) -> Result<(), Rejected> {
        let is_allowed = |key: &str, value: &Json| {
            value.is_null()
                || known.contains(&key)
                || neutral.contains(&(key, value.compact().text()))
        };
        match self.object.iter().find(|(key, value)| !is_allowed(key, value)) {
            Some((key, _)) => Err(Rejected::unsupported(&self.name(key))),
            None => Ok(()),
        }
    }
}
