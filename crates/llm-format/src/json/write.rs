//! Writes JSON, and the events that carry it, into one buffer.

use std::fmt::Write;

use greenroom_protocol::Json;

use super::text::escape;
use super::{Node, Text};

/// Describes an object with the members in the order given. A member that is `None` is left out, and
/// each closure after a `;` may write more members. Nothing is evaluated until the object is written.
macro_rules! obj {
    ($($key:literal: $value:expr),* $(,)? $(; $more:expr)*) => {
        $crate::json::Lazy(|out: &mut $crate::json::Writer| {
            out.open('{');
            $(out.member($key, $value);)*
            $(out.apply($more);)*
            out.close('}');
        })
    };
}

/// A buffer that puts the commas between what is written to it.
#[derive(Default)]
pub struct Writer(String);

impl Writer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    pub fn open(&mut self, bracket: char) {
        self.0.push(bracket);
    }

    pub fn close(&mut self, bracket: char) {
        self.0.push(bracket);
    }

    pub fn apply(&mut self, write: impl FnOnce(&mut Self)) {
        write(self);
    }

    fn separate(&mut self) {
        if !matches!(self.0.as_bytes().last(), None | Some(b'{' | b'[')) {
            self.0.push(',');
        }
    }

    /// Writes a member of the open object. The key must have its escapes already.
    pub fn member(&mut self, key: &str, value: impl Value) {
        if !value.is_absent() {
            self.separate();
            self.0.push('"');
            self.0.push_str(key);
            self.0.push_str("\":");
            value.write(self);
        }
    }

    /// Writes an item of the open array.
    pub fn item(&mut self, value: impl Value) {
        if !value.is_absent() {
            self.separate();
            value.write(self);
        }
    }

    /// Writes a server-sent event. The data must have no line break.
    pub fn event(&mut self, name: Option<&str>, data: impl Value) {
        if let Some(name) = name {
            self.0.extend(["event: ", name, "\n"]);
        }
        self.0.push_str("data: ");
        data.write(self);
        self.0.push_str("\n\n");
    }

    /// Moves what has been written to the end of `out`.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.as_bytes());
        self.0.clear();
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

/// Something that can be written as a JSON value.
pub trait Value: Sized {
    fn write(self, out: &mut Writer);

    /// Returns true if a member or an item with this value is to be left out.
    fn is_absent(&self) -> bool {
        false
    }

    fn into_text(self) -> String {
        let mut out = Writer::default();
        self.write(&mut out);
        out.0
    }

    fn into_json(self) -> Json {
        Json::assembled(self.into_text())
    }
}

/// A value that a closure writes.
pub struct Lazy<F: FnOnce(&mut Writer)>(pub F);

impl<F: FnOnce(&mut Writer)> Value for Lazy<F> {
    fn write(self, out: &mut Writer) {
        self.0(out);
    }
}

/// Describes an array whose items the closure writes.
pub fn array(items: impl FnOnce(&mut Writer)) -> impl Value {
    Lazy(|out| {
        out.open('[');
        items(out);
        out.close(']');
    })
}

/// Describes a value that is written as `null`, and not left out, if it is `None`.
pub fn nullable(value: Option<impl Value>) -> impl Value {
    Lazy(|out| value.write(out))
}

/// Describes one string made of several texts. The separator must have its escapes already.
pub fn joined<'a>(texts: impl IntoIterator<Item = &'a Text<'a>>, separator: &str) -> impl Value {
    Lazy(move |out| {
        out.0.push('"');
        for (index, text) in texts.into_iter().enumerate() {
            out.0.push_str(if index > 0 { separator } else { "" });
            out.0.push_str(text.as_str());
        }
        out.0.push('"');
    })
}

/// Text that is written as it is.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a str);

pub const NULL: Raw = Raw("null");

impl Value for Raw<'_> {
    fn write(self, out: &mut Writer) {
        out.0.push_str(self.0);
    }
}

impl Value for Node<'_> {
    fn write(self, out: &mut Writer) {
        out.0.push_str(self.raw());
    }

    fn is_absent(&self) -> bool {
        !self.is_present()
    }
}

impl<T: Value> Value for Option<T> {
    fn write(self, out: &mut Writer) {
        match self {
            Some(value) => value.write(out),
            None => NULL.write(out),
        }
    }

    fn is_absent(&self) -> bool {
        self.as_ref().is_none_or(Value::is_absent)
    }
}

impl Value for &Text<'_> {
    fn write(self, out: &mut Writer) {
        out.0.push('"');
        out.0.push_str(self.as_str());
        out.0.push('"');
    }
}

impl Value for Text<'_> {
    fn write(self, out: &mut Writer) {
        (&self).write(out);
    }
}

/// An empty list of texts is left out.
impl Value for &[Text<'_>] {
    fn write(self, out: &mut Writer) {
        array(|out| self.iter().for_each(|text| out.item(text))).write(out);
    }

    fn is_absent(&self) -> bool {
        self.is_empty()
    }
}

impl Value for &str {
    fn write(self, out: &mut Writer) {
        out.0.push('"');
        escape(self, &mut out.0);
        out.0.push('"');
    }
}

impl Value for String {
    fn write(self, out: &mut Writer) {
        self.as_str().write(out);
    }
}

macro_rules! scalar_values {
    ($($scalar:ty),*) => {$(
        impl Value for $scalar {
            fn write(self, out: &mut Writer) {
                // Writing to a string cannot fail.
                _ = write!(out.0, "{self:?}");
            }
        }
    )*};
}

scalar_values!(bool, u64, i64, usize, f64);
