//! Reads one value of a config as the type that its key calls for.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use url::Url;

use super::env_file::{self, Variables};
use super::error::{ConfigError, Location, Result, quote, suggest};
use super::scope::Scope;
use super::tree::{Node, Value};

/// The longest duration. It is enough for any wait, and adding it to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A value in a config, with its key, its location and the scope in which it expands.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// The value's key. An item of a list has the list's key.
    pub key: &'a str,
    pub location: &'a Location,
    pub node: &'a Node,
    pub scope: &'a Scope,
}

impl<'a> Field<'a> {
    /// Returns the field for a whole file.
    pub fn root(node: &'a Node, scope: &'a Scope) -> Self {
        Self { key: "config", location: &node.location, node, scope }
    }

    /// Makes an error that reads as "`key` {message}".
    pub fn error(self, message: impl Display) -> ConfigError {
        self.location.error(format!("{} {message}", quote(self.key)))
    }

    /// Records a warning at this field's location.
    pub fn warn(self, warning: impl Display) {
        self.scope.context.warn(self.location, warning);
    }

    /// Returns the items of a list.
    pub fn items(self) -> Result<Vec<Self>> {
        let Value::List(items) = &self.node.value else {
            return Err(self.error("must be a list, such as [a, b]"));
        };
        Ok(items.iter().map(|node| Self { location: &node.location, node, ..self }).collect())
    }

    /// Returns the items of a list, or else this field alone.
    pub fn one_or_more(self) -> Vec<Self> {
        self.items().unwrap_or_else(|_| vec![self])
    }

    /// Reads each item of a list, or a single value that stands for a list of one.
    pub fn each<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.one_or_more().into_iter().map(read).collect()
    }

    /// Reads each item of a list.
    pub fn list<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.items()?.into_iter().map(read).collect()
    }

    /// Returns the entries of a map, and refuses a key that occurs twice.
    pub fn entries(self) -> Result<Vec<Self>> {
        if !matches!(self.node.value, Value::Map(_)) && !self.node.is_null() {
            return Err(self.error("must be a map of `key: value` pairs"));
        }
        let mut seen = HashMap::new();
        let fields = self.node.entries().iter().map(|entry| {
            let field =
                Self { key: &entry.key, location: &entry.location, node: &entry.node, ..self };
            match seen.insert(field.key, field.location) {
                Some(first) => Err(field.error(format!("is a duplicate of the key at {first}"))),
                None => Ok(field),
            }
        });
        fields.collect()
    }

    /// Refuses an entry that is only a key. After a typo such as `{A: one, two}` or `{A:one}` that
    /// key is really a value, so the error does not show it.
    pub fn with_value(self) -> Result<Self> {
        match &self.node.value {
            Value::Bare(text) if text.is_empty() => Err(self.location.error(
                "expected `key: value`, with a space after the colon, \
                 and with quotes around a value that is empty or holds a comma",
            )),
            _ => Ok(self),
        }
    }

    /// Returns the entries of a map whose keys are the operator's to choose, and whose values are
    /// text. The error names every variable and file that they lack, so that one run shows them
    /// all.
    pub fn pairs(self) -> Result<Vec<Self>> {
        let pairs =
            self.entries()?.into_iter().map(Self::with_value).collect::<Result<Vec<_>>>()?;
        let faults = pairs.iter().filter_map(|pair| pair.text().err());
        let lacking = faults.filter(ConfigError::is_unavailable).reduce(ConfigError::and);
        lacking.map_or(Ok(pairs), Err)
    }

    /// Returns the text as it is written, with nothing expanded.
    pub fn raw(self) -> Result<&'a str> {
        self.node.scalar().ok_or_else(|| match self.node.value {
            Value::Null => self.error("needs text in place of null"),
            _ => {
                self.error("needs text in place of a list or a map; put it in quotes if it is text")
            }
        })
    }

    /// Returns the text with `${...}` and `~` expanded.
    pub fn text(self) -> Result<String> {
        self.scope.expand(self.raw()?, self.location)
    }

    /// Returns the expanded text without the space around it, and refuses it if it is blank.
    pub fn word(self) -> Result<String> {
        self.not_blank(&self.text()?)
    }

    fn not_blank(self, text: &str) -> Result<String> {
        match text.trim() {
            "" => Err(self.invalid_value(text, "must not be empty")),
            word => Ok(word.into()),
        }
    }

    /// Makes the error for a bad value. In a partial reload, one that is blank only because its
    /// file or variable is empty counts as missing.
    fn invalid_value(self, text: &str, message: impl Display) -> ConfigError {
        let is_written = self.node.scalar().is_some_and(|raw| !raw.trim().is_empty());
        let error = self.error(message);
        if self.scope.context.is_partial() && is_written && text.trim().is_empty() {
            return self.location.unavailable(error.cause());
        }
        error
    }

    /// Reads a list of texts, none of them blank.
    pub fn words(self) -> Result<Vec<String>> {
        self.list(Self::word)
    }

    fn parse<T>(self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let text = self.node.scalar().map(|_| self.text()).transpose()?;
        let value = text.as_ref().and_then(|text| parse(text.trim()));
        let text = text.unwrap_or_default();
        value.ok_or_else(|| self.invalid_value(&text, format!("must be {expected}")))
    }

    /// Reads a boolean, in any of YAML's spellings.
    pub fn flag(self) -> Result<bool> {
        self.parse("true or false", |text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    /// Reads a whole number.
    pub fn number(self) -> Result<u64> {
        self.parse("a whole number, in digits alone", |text| text.parse().ok())
    }

    /// Reads a whole number that is no less than `min`.
    pub fn at_least(self, min: usize) -> Result<usize> {
        self.parse(&format!("a whole number of at least {min}, in digits alone"), |text| {
            text.parse().ok().filter(|&number| number >= min)
        })
    }

    /// Reads a duration with a unit.
    pub fn duration(self) -> Result<Duration> {
        self.parse("a duration with a unit, such as 500ms, 30s or 10m", |text| {
            humantime::parse_duration(text).ok().map(|duration| duration.min(MAX_DURATION))
        })
    }

    /// Reads a duration that is longer than zero.
    pub fn timeout(self) -> Result<Duration> {
        match self.duration()? {
            Duration::ZERO => Err(self.error("must be longer than 0s")),
            timeout => Ok(timeout),
        }
    }

    /// Reads a number of bytes that is above zero, with or without a unit.
    pub fn size(self) -> Result<usize> {
        self.parse("a size above zero, such as 512KiB or 10MiB", |text| {
            let bytes = text.parse::<ByteSize>().ok()?.as_u64();
            isize::try_from(bytes).ok().filter(|&bytes| bytes > 0).map(isize::unsigned_abs)
        })
    }

    /// Reads an HTTP or HTTPS URL.
    pub fn url(self) -> Result<Url> {
        self.parse("a URL that starts with http:// or https://", |text| {
            Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
        })
    }

    /// Reads one of the names in `choices`, in any case, and returns its value.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.word()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.error(format!("has an unknown value; {}", suggest(&word, &names)))
        })
    }

    /// Reads a path, which starts at the config's folder if it is relative.
    pub fn path(self) -> Result<PathBuf> {
        Ok(self.scope.resolve(&self.word()?))
    }

    /// Returns the path and the text of the file that this field names.
    pub fn file(self) -> Result<(PathBuf, String)> {
        let path = self.path()?;
        let text = self.scope.context.read(&path, self.location)?;
        Ok((path, text))
    }

    /// Returns the variables in the env file that this field names.
    pub fn env_file(self) -> Result<Variables> {
        let (path, text) = self.file()?;
        env_file::parse(&text, &Location::file(&path))
    }

    /// Reads text that may also be given as `env:VAR` or `file:PATH`.
    pub fn secret(self) -> Result<String> {
        let secret = match self.raw()?.split_once(':') {
            Some(("env", name)) => self.scope.variable(name.trim(), self.location)?,
            Some(("file", path)) => self.scope.file(path.trim(), self.location)?,
            _ => self.text()?,
        };
        self.not_blank(&secret)
    }

    /// Converts the value to JSON, and expands each text in it.
    pub fn json(self) -> Result<serde_json::Value> {
        Ok(match &self.node.value {
            Value::Null => serde_json::Value::Null,
            Value::List(_) => self.list(Self::json)?.into(),
            Value::Map(_) => self.json_object()?.into(),
            Value::Bare(text) if let Ok(literal) = serde_json::from_str(text) => literal,
            Value::Bare(_) if self.node.is_null() => serde_json::json!({}),
            Value::Bare(text) if let Ok(flag) = text.to_lowercase().parse::<bool>() => flag.into(),
            Value::Bare(text) if !text.contains('$') && self.flag().is_ok() => {
                let key = quote(self.key);
                self.warn(format!("{key} is the text `{text}`; write true or false, or quote it"));
                text.as_str().into()
            }
            Value::Bare(_) | Value::Quoted(_) => self.text()?.into(),
        })
    }

    /// Converts a map to a JSON object, as `json` does.
    pub fn json_object(self) -> Result<serde_json::Map<String, serde_json::Value>> {
        self.entries()?.into_iter().map(|entry| Ok((entry.key.into(), entry.json()?))).collect()
    }
}
