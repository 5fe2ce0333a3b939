//! Holds JSON as its author wrote it.
//!
//! A value is a slice of the buffer that it arrived in. An [`Object`] opens one level of a value,
//! so that a member can be read or replaced while the others keep their bytes, long numbers included.

use std::cmp::Ordering;

use bytes::Bytes;
use bytestring::ByteString;
use serde::de::{DeserializeOwned, Deserializer, Error, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::split;

/// The text of one valid JSON value, with no space around it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Json(ByteString);

impl Json {
    /// The value `null`.
    pub const NULL: Self = Self::literal("null");
    /// The value `true`.
    pub const TRUE: Self = Self::literal("true");
    /// The empty object.
    pub const EMPTY: Self = Self::literal("{}");

    /// Makes a value from static text, which must be valid JSON.
    pub const fn literal(text: &'static str) -> Self {
        Self(ByteString::from_static(text))
    }

    /// Checks that the text is JSON, and returns it without copying.
    pub fn parse(text: &ByteString) -> serde_json::Result<Self> {
        serde_json::from_str(text).map(|IgnoredAny| Self(text.slice_ref(text.trim_ascii())))
    }

    /// Serialises a value. It is meant for strings, numbers and `serde_json` values, which cannot
    /// fail to.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        serde_json::to_string(value).map_or(Self::NULL, |text| Self(text.into()))
    }

    /// Makes an array of these items.
    pub fn array<'a>(items: impl IntoIterator<Item = &'a Json>) -> Self {
        let items: Vec<&str> = items.into_iter().map(Json::text).collect();
        Self(["[", &items.join(","), "]"].concat().into())
    }

    /// Returns the JSON text.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Returns the JSON text as bytes.
    pub fn into_bytes(self) -> Bytes {
        self.0.into_bytes()
    }

    /// Returns a copy that does not keep the buffer around it alive.
    pub fn detached(&self) -> Self {
        Self(self.text().into())
    }

    /// Returns the value without the space between its tokens.
    pub fn compact(&self) -> Self {
        let (mut quoted, mut escaped) = (false, false);
        let mut text = self.text().to_owned();
        text.retain(|letter| {
            quoted ^= letter == '"' && !escaped;
            escaped = letter == '\\' && !escaped;
            quoted || !letter.is_ascii_whitespace()
        });
        Self::assembled(text)
    }

    /// Returns true if the JSON text contains `text`. A search is much cheaper than opening a large
    /// value, and this one is quicker than `contains`.
    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(self.0.as_ref(), text.as_bytes()).is_some()
    }

    /// Returns true if the value is `null`.
    pub fn is_null(&self) -> bool {
        self.text() == "null"
    }

    /// Returns true if the value is an object.
    pub fn is_object(&self) -> bool {
        self.text().starts_with('{')
    }

    /// Returns true for a string or a number, as ids and progress tokens must be.
    pub fn is_identifier(&self) -> bool {
        matches!(self.text().as_bytes().first(), Some(b'"' | b'-' | b'0'..=b'9'))
    }

    /// Returns the unescaped text, if the value is a string.
    pub fn string(&self) -> Option<ByteString> {
        self.unquote(self.text())
    }

    fn unquote(&self, part: &str) -> Option<ByteString> {
        let inner = part.strip_prefix('"')?.strip_suffix('"')?;
        match memchr::memchr(b'\\', inner.as_bytes()) {
            Some(_) => serde_json::from_str::<String>(part).ok().map(ByteString::from),
            None => Some(self.0.slice_ref(inner)),
        }
    }

    /// Returns the members, or `None` if the value is no object or a key has an escape that stands
    /// for no character.
    pub fn object(&self) -> Option<Object> {
        let mut parts = self.is_object().then(|| split::parts(self.text()))?;
        let mut members = Vec::with_capacity(4);
        while let Some((key, value)) = parts.next().zip(parts.next()) {
            members.push((self.unquote(key)?, Self(self.0.slice_ref(value))));
        }
        Some(Object(members))
    }

    /// Returns the items, if the value is an array.
    pub fn items(&self) -> Option<Vec<Json>> {
        self.items_up_to(usize::MAX)
    }

    /// Returns the items, or `None` if the value is no array or has more than `max`. The rest is
    /// then not read.
    pub fn items_up_to(&self, max: usize) -> Option<Vec<Json>> {
        let mut parts = self.text().starts_with('[').then(|| split::parts(self.text()))?;
        let items = parts.by_ref().take(max).map(|item| Self(self.0.slice_ref(item))).collect();
        parts.next().is_none().then_some(items)
    }

    /// Deserialises the value, or returns `None` if it does not fit the type.
    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.text()).ok()
    }

    /// Returns the value at the end of a chain of object keys.
    pub fn at(&self, path: &[impl AsRef<str>]) -> Option<Json> {
        path.iter().try_fold(self.clone(), |value, key| value.object()?.get(key.as_ref()).cloned())
    }

    /// Makes a value from text that was put together from valid JSON. It is not checked.
    pub fn assembled(text: String) -> Self {
        Self(text.into())
    }
}

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue =
            serde_json::from_str(self.text()).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(|raw| Self(Box::<str>::from(raw).into()))
    }
}

/// The members of a JSON object, in their order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(Vec<(ByteString, Json)>);

impl Object {
    /// Parses the text as a JSON object.
    pub fn parse(text: &ByteString) -> serde_json::Result<Self> {
        let object = Json::parse(text)?.object();
        object.ok_or_else(|| Error::custom("expected an object whose keys are text"))
    }

    /// Returns true if the object has no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the members in their order.
    pub fn iter(&self) -> impl Iterator<Item = (&ByteString, &Json)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    /// Returns the value of a member. Of a repeated key, the last counts.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Returns a member's text, if it is a string.
    pub fn string(&self, key: &str) -> Option<ByteString> {
        self.get(key)?.string()
    }

    /// Returns a member's own members, if it is an object.
    pub fn object(&self, key: &str) -> Option<Object> {
        self.get(key)?.object()
    }

    /// Returns true if the key appears more than once.
    pub fn repeats(&self, key: &str) -> bool {
        self.0.iter().filter(|(name, _)| name == key).count() > 1
    }

    /// Sets a member and drops its look-alikes. A server that ignores case would otherwise obey a
    /// `"Name"` that stands beside the `"name"` that was authorised.
    pub fn set(&mut self, key: &'static str, value: Json) {
        self.put(ByteString::from_static(key), value);
    }

    fn put(&mut self, key: ByteString, value: Json) {
        let place = self.0.iter().position(|(name, _)| looks_like(name, &key));
        if place.is_some() {
            self.0.retain(|(name, _)| !looks_like(name, &key));
        }
        self.0.insert(place.unwrap_or(self.0.len()), (key, value));
    }

    /// Sets each of the other's members.
    pub fn overlay(&mut self, other: &Self) {
        other.iter().for_each(|(key, value)| self.put(key.clone(), value.clone()));
    }

    /// Returns the object with a member set, as by [`Self::set`].
    pub fn with(mut self, key: &'static str, value: Json) -> Self {
        self.set(key, value);
        self
    }

    /// Returns the object with a member set, if there is a value for it.
    pub fn with_some(self, key: &'static str, value: Option<Json>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Sets a member unless it is already there.
    pub fn set_default(&mut self, key: &'static str, value: Json) {
        if self.get(key).is_none() {
            self.0.push((ByteString::from_static(key), value));
        }
    }

    /// Removes a member together with its look-alikes.
    pub fn take(&mut self, key: &str) -> Option<Json> {
        let value = self.get(key).cloned();
        self.0.retain(|(name, _)| !looks_like(name, key));
        value
    }

    /// Removes the members whose keys `keep` rejects.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }

    /// Changes the object under `key`, which is made if it is not there.
    pub fn edit(&mut self, key: &'static str, change: impl FnOnce(&mut Object)) {
        let mut inner = self.object(key).unwrap_or_default();
        change(&mut inner);
        self.set(key, inner.to_json());
    }

    /// Writes the object as a JSON value.
    pub fn to_json(&self) -> Json {
        let mut text = String::with_capacity(self.size());
        self.write(&mut text);
        Json::assembled(text)
    }

    /// Returns the length of the text, unless a key needs escapes.
    pub fn size(&self) -> usize {
        2 + self.0.iter().map(|(key, value)| key.len() + value.text().len() + 4).sum::<usize>()
    }

    /// Appends the object's JSON text to `out`.
    pub(crate) fn write(&self, out: &mut String) {
        out.push('{');
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            write_string(out, key);
            out.push(':');
            out.push_str(value.text());
        }
        out.push('}');
    }
}

impl Serialize for Object {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Json::deserialize(deserializer)?.0).map_err(Error::custom)
    }
}

impl FromIterator<(ByteString, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (ByteString, Json)>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

/// Appends `text` to `out` as a JSON string.
pub(crate) fn write_string(out: &mut String, text: &str) {
    // With no early exit, this loop takes many bytes at a time.
    if text
        .bytes()
        .fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
    {
        out.push_str(Json::of(text).text());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

/// Returns true if a lenient parser could take `name` for `ascii_key`. Go folds the Kelvin sign and
/// the long s into ASCII when it matches keys.
pub fn looks_like(name: &str, ascii_key: &str) -> bool {
    let fold = |letter: char| match letter {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        other => other.to_ascii_lowercase(),
    };
    match name.len().cmp(&ascii_key.len()) {
        Ordering::Less => false,
        Ordering::Equal => name.eq_ignore_ascii_case(ascii_key),
        Ordering::Greater => {
            !name.is_ascii() && name.chars().map(fold).eq(ascii_key.chars().map(fold))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(text: &str) -> Object {
        Object::parse(&text.into()).unwrap()
    }

    #[test]
    fn untouched_members_keep_their_bytes() {
        let edited = object(r#"{"a\"b": [1.10, 123456789012345678901234567890], "name": "x"}"#)
            .with("name", Json::of("y"));
        assert_eq!(
            edited.to_json().text(),
            r#"{"a\"b":[1.10, 123456789012345678901234567890],"name":"y"}"#
        );
    }

    #[test]
    fn setting_a_key_drops_what_a_lenient_server_would_read_instead() {
        let edited =
            object(r#"{"taskId":1,"TASKID":2,"ta\u017f\u212aId":3,"t\u0061skId":4,"x":5}"#)
                .with("taskId", Json::of(&0));
        assert_eq!(edited.to_json().text(), r#"{"taskId":0,"x":5}"#);
    }
}
