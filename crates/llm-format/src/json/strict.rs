//! Reads the values of a client's request strictly, so that every refusal names its parameter. A
//! null value counts as absent.

use super::{Node, Text, compact};
use crate::InvalidParameter;

/// What was read from a request, or the parameter that is wrong.
pub type Parsed<T> = Result<T, InvalidParameter>;

impl<'a> Node<'a> {
    /// Makes the error for this value. `problem` follows its path in the message.
    pub fn reject(self, problem: &str) -> InvalidParameter {
        InvalidParameter::new(&self.path(), problem)
    }

    /// Makes the error for a value that has no translation.
    pub fn unsupported(self) -> InvalidParameter {
        InvalidParameter::unsupported(&self.path())
    }

    /// Makes the error for a member, which may be absent.
    pub fn reject_member(self, key: &str, problem: &str) -> InvalidParameter {
        let path = self.path();
        let dot = if path.is_empty() { "" } else { "." };
        InvalidParameter::new(&format!("{path}{dot}{key}"), problem)
    }

    /// Reads the value with `read`. If that fails, the error says that it "must be" `kind`.
    pub fn parse<T>(self, kind: &str, read: impl FnOnce(Self) -> Option<T>) -> Parsed<Option<T>> {
        let wrong = || self.reject(&format!("must be {kind}"));
        self.present().map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    /// Returns a member that must be present.
    pub fn required(self, key: &str) -> Parsed<Self> {
        self.object()?.get(key).present().ok_or_else(|| self.reject_member(key, "is required"))
    }

    /// Returns a member that must be a string.
    pub fn required_string(self, key: &str) -> Parsed<Text<'a>> {
        Ok(self.required(key)?.string()?.unwrap_or_default())
    }

    pub fn string(self) -> Parsed<Option<Text<'a>>> {
        self.parse("a string", |value| value.is_string().then(|| value.text()))
    }

    pub fn flag(self) -> Parsed<Option<bool>> {
        self.parse("true or false", |value| value.raw().parse().ok())
    }

    pub fn float(self) -> Parsed<Option<f64>> {
        self.parse("a number", |value| value.raw().parse().ok().filter(|it: &f64| it.is_finite()))
    }

    pub fn integer(self) -> Parsed<Option<i64>> {
        self.parse("a whole number", Self::whole)
    }

    pub fn positive(self) -> Parsed<Option<u64>> {
        let read = |value: Self| u64::try_from(value.whole()?).ok().filter(|count| *count > 0);
        self.parse("a whole number above 0", read)
    }

    /// Google's SDK writes some whole numbers as `40.0`.
    fn whole(self) -> Option<i64> {
        self.raw().strip_suffix(".0").unwrap_or(self.raw()).parse().ok()
    }

    /// Returns the value, which must be an object if it is present.
    pub fn object(self) -> Parsed<Self> {
        self.parse("an object", |value| value.is_object().then_some(())).map(|_| self)
    }

    /// Returns the items of a value that must be an array if it is present.
    pub fn list(self) -> Parsed<impl Iterator<Item = Self> + Clone> {
        self.parse("an array", |value| value.is_array().then_some(())).map(|_| self.items())
    }

    /// Reads a string or an array of strings.
    pub fn strings(self) -> Parsed<Vec<Text<'a>>> {
        let text = |item: Self| item.is_string().then(|| item.text());
        let read = |value: Self| match value.is_array() {
            true => value.items().map(text).collect(),
            false => text(value).map(|text| vec![text]),
        };
        Ok(self.parse("a string or an array of strings", read)?.unwrap_or_default())
    }

    /// Refuses every member but the `known` ones, and those that have a `neutral` value.
    pub fn allow_only(self, known: &[&str], neutral: &[(&str, &str)]) -> Parsed<()> {
        let is_allowed = |member: &Self| {
            !member.is_present()
                || known.contains(&member.key())
                || neutral.contains(&(member.key(), &compact(member.raw())))
        };
        self.object()?
            .members()
            .find(|it| !is_allowed(it))
            .map_or(Ok(()), |it| Err(it.unsupported()))
    }
}
