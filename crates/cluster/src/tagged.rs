//! Writes a message together with the name of its kind, as serde writes a variant of an enum.

use std::collections::BTreeMap;

use greenroom_protocol::Json;
use serde::Serialize;

/// Returns `{"NAME": message}`, or just `"NAME"` for a message that has no fields.
pub fn encode(name: &str, message: &impl Serialize) -> Json {
    match Json::of(message) {
        message if message.text() == "null" => Json::of(name),
        message => Json::of(&BTreeMap::from([(name, message)])),
    }
}

/// Returns the name and the message.
pub fn decode(tagged: &Json) -> Option<(String, Json)> {
    match tagged.string() {
        Some(name) => Some((name.to_string(), Json::NULL)),
        None => tagged
            .object()?
            .iter()
            .next()
            .map(|(name, message)| (name.to_string(), message.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_look_like_the_variants_of_an_enum() {
        assert_eq!(encode("stored", &()).text(), r#""stored""#);
        assert_eq!(encode("approved", &"files").text(), r#"{"approved":"files"}"#);
        for (name, message) in [("stored", "null"), ("login", r#"["files",null]"#)] {
            let decoded = decode(&encode(name, &Json::literal(message))).expect("a tagged message");
            assert_eq!((&*decoded.0, decoded.1.text()), (name, message));
        }
    }
}
