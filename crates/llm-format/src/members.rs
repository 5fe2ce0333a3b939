//! Writes objects around JSON that keeps its bytes, and reads a provider's objects leniently.

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};

/// Makes an object with the members in the order given. A member that is `None` is left out.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::members::assemble([$(($key, $crate::members::Member::json($value))),*])
    };
}

/// Makes an object of the members that have a value, for the `object!` macro.
pub fn assemble<const N: usize>(members: [(&'static str, Option<Json>); N]) -> Json {
    let present = |(key, value): (_, Option<Json>)| Some((ByteString::from_static(key), value?));
    members.into_iter().filter_map(present).collect::<Object>().to_json()
}

/// A value that the `object!` macro can write as a member.
pub trait Member {
    /// Returns the member's JSON, or None if it is to be left out.
    fn json(self) -> Option<Json>;
}

impl Member for Json {
    fn json(self) -> Option<Json> {
        Some(self)
    }
}

impl Member for Vec<Json> {
    fn json(self) -> Option<Json> {
        Some(Json::array(&self))
    }
}

impl<T: Member> Member for Option<T> {
    fn json(self) -> Option<Json> {
        self?.json()
    }
}

macro_rules! scalar_members {
    ($($scalar:ty),*) => {$(
        impl Member for $scalar {
            fn json(self) -> Option<Json> {
                Some(Json::of(&self))
            }
        }
    )*};
}

scalar_members!(&str, String, ByteString, &ByteString, bool, u64, i64, usize, f64);

/// Returns the items, or None if there are none.
pub fn nonempty(items: Vec<Json>) -> Option<Vec<Json>> {
    (!items.is_empty()).then_some(items)
}

/// Returns the object, or None if it has no members.
pub fn nonempty_object(object: Json) -> Option<Json> {
    (object != Json::EMPTY).then_some(object)
}

/// Reads members with defaults, because providers leave out, or set to null, whatever is empty or
/// zero.
pub trait Lenient {
    /// Returns a member, unless it is absent or null.
    fn present(&self, key: &str) -> Option<&Json>;

    fn number(&self, key: &str) -> Option<u64> {
        self.present(key)?.text().parse().ok()
    }

    fn count(&self, key: &str) -> u64 {
        self.number(key).unwrap_or(0)
    }

    fn text(&self, key: &str) -> ByteString {
        self.present(key).and_then(Json::string).unwrap_or_default()
    }

    fn is_true(&self, key: &str) -> bool {
        self.present(key) == Some(&Json::TRUE)
    }

    fn child(&self, key: &str) -> Object {
        self.present(key).and_then(Json::object).unwrap_or_default()
    }

    fn children(&self, key: &str) -> Vec<Object> {
        self.present(key).and_then(Json::items).iter().flatten().filter_map(Json::object).collect()
    }
}

impl Lenient for Object {
    fn present(&self, key: &str) -> Option<&Json> {
        self.get(key).filter(|value| !value.is_null())
    }
}
