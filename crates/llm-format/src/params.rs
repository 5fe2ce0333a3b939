//! Reads a client's request strictly, so that every refusal names its parameter.

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};
use serde::de::DeserializeOwned;

use super::InvalidParameter;
use super::members::Lenient;

/// An object of the request, with the path that leads to it. A null member counts as absent.
pub struct Params {
    pub object: Object,
    pub path: String,
}

impl Params {
    /// Starts at the top level of a request.
    pub fn root(body: &Object) -> Self {
        Self { object: body.clone(), path: String::new() }
    }

    fn open(value: &Json, path: String) -> Result<Self, InvalidParameter> {
        match value.object() {
            Some(object) => Ok(Self { object, path }),
            None => Err(InvalidParameter::new(&path, "must be an object")),
        }
    }

    /// Returns the full path of a member, such as `messages[0].role`.
    pub fn name(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    /// Makes the error for a member. `problem` follows its path in the message.
    pub fn reject(&self, key: &str, problem: &str) -> InvalidParameter {
        InvalidParameter::new(&self.name(key), problem)
    }

    /// Returns a member of any type.
    pub fn raw(&self, key: &str) -> Option<Json> {
        self.object.present(key).cloned()
    }

    fn read<T>(
        &self,
        key: &str,
        kind: &str,
        read: impl FnOnce(&Json) -> Option<T>,
    ) -> Result<Option<T>, InvalidParameter> {
        let wrong = || self.reject(key, &format!("must be {kind}"));
        self.object.present(key).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    /// Decodes a member. If that fails, the error says that it "must be" `kind`.
    pub fn typed<T: DeserializeOwned>(
        &self,
        key: &str,
        kind: &str,
    ) -> Result<Option<T>, InvalidParameter> {
        self.read(key, kind, Json::decode)
    }

    /// Reads a member that must be a boolean.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, InvalidParameter> {
        self.typed(key, "true or false")
    }

    /// Reads a member that must be a number.
    pub fn number(&self, key: &str) -> Result<Option<f64>, InvalidParameter> {
        self.typed(key, "a number")
    }

    /// Reads a member that must be a whole number above 0.
    pub fn positive(&self, key: &str) -> Result<Option<u64>, InvalidParameter> {
        self.read(key, "a whole number above 0", |value| value.decode().filter(|count| *count > 0))
    }

    /// Reads a member that must be a string.
    pub fn string(&self, key: &str) -> Result<Option<ByteString>, InvalidParameter> {
        self.read(key, "a string", Json::string)
    }

    /// Reads a string that must be present.
    pub fn required_string(&self, key: &str) -> Result<ByteString, InvalidParameter> {
        self.string(key)?.ok_or_else(|| self.reject(key, "is required"))
    }

    /// Reads a member that must be a string or an array of strings.
    pub fn strings(&self, key: &str) -> Result<Vec<Json>, InvalidParameter> {
        let strings = self.read(key, "a string or an array of strings", |value| {
            let items = value.items().unwrap_or_else(|| vec![value.clone()]);
            items.iter().all(|item| item.text().starts_with('"')).then_some(items)
        })?;
        Ok(strings.unwrap_or_default())
    }

    /// Reads a member that must be an object.
    pub fn child(&self, key: &str) -> Result<Option<Self>, InvalidParameter> {
        self.object.present(key).map(|value| Self::open(value, self.name(key))).transpose()
    }

    /// Reads an object that must be present.
    pub fn required_child(&self, key: &str) -> Result<Self, InvalidParameter> {
        self.child(key)?.ok_or_else(|| self.reject(key, "is required"))
    }

    /// Reads a member that must be an array of objects.
    pub fn children(&self, key: &str) -> Result<Vec<Self>, InvalidParameter> {
        let items = self.read(key, "an array", Json::items)?.unwrap_or_default();
        let name = self.name(key);
        items
            .iter()
            .enumerate()
            .map(|(at, item)| Self::open(item, format!("{name}[{at}]")))
            .collect()
    }

    /// Refuses every member but the `known` ones, and those that have a `neutral` value.
    pub fn allow_only(
        &self,
        known: &[&str],
        neutral: &[(&str, &str)],
    ) -> Result<(), InvalidParameter> {
        let is_allowed = |key: &str, value: &Json| {
            value.is_null()
                || known.contains(&key)
                || neutral.contains(&(key, value.compact().text()))
        };
        match self.object.iter().find(|(key, value)| !is_allowed(key, value)) {
            Some((key, _)) => Err(InvalidParameter::unsupported(&self.name(key))),
            None => Ok(()),
        }
    }
}
