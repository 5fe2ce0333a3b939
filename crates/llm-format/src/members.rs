//! Reads the members of a provider's objects leniently.

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};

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
