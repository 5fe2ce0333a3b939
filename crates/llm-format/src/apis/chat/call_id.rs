//! Carries signed reasoning in a tool call's id.
//!
//! Chat has no place for a signature, and clients drop the fields that they do not know. But every
//! client returns a call's id.

use crate::Api;
use crate::apis::gemini::ON_CALL;
use crate::json::{Node, Text};
use crate::signature::{Mark, Signature, Signed, unpack};

/// This stands between the provider's id and what the id carries.
pub const CALL_ID_SEPARATOR: &str = "__sig_";

/// Returns the id to give to the client. It has only characters that every provider takes in an id.
pub fn write<'a>(bare: &Text<'a>, mark: Option<String>) -> Text<'a> {
    let Some(mark) = mark else { return bare.clone() };
    let mark = mark.trim_end_matches('=').replace('+', "-").replace('/', "_");
    Text::escaped([bare.as_str(), CALL_ID_SEPARATOR, &mark].concat())
}

/// Returns an id without what it carries.
pub fn bare(id: &str) -> Text<'_> {
    Text::escaped(split(id).0)
}

fn split(id: &str) -> (&str, &str) {
    // A provider's id is short, and what follows it is not.
    let head = &id[..id.floor_char_boundary(256)];
    head.find(CALL_ID_SEPARATOR)
        .map_or((id, ""), |at| (&id[..at], &id[at + CALL_ID_SEPARATOR.len()..]))
}

/// Returns the reasoning that an id carries, and the provider's own id for the call if it carries that
/// too. An id that the client has cut short carries nothing.
pub fn carried(id: &str) -> (Vec<Signed<'static>>, Option<Text<'static>>) {
    match split(id).1 {
        "" => Default::default(),
        packed => match Mark::read(packed, &Text::default()) {
            Some(mark) => (mark.blocks, None),
            None => unpack(packed, |carried| Some(read_unmarked(carried))).unwrap_or_default(),
        },
    }
}

/// Reads what the ids of release 0.1.0 carry: Anthropic's blocks, or Gemini's signature and id.
fn read_unmarked(carried: Node) -> (Vec<Signed<'static>>, Option<Text<'static>>) {
    let thinking = carried.get("thinking").items().map(|block| {
        let signature = match block.kind() {
            "thinking" => Signature::over_text(block.get("signature").text()),
            _ => Signature::opaque(block.get("data").text()),
        };
        Signed::unmarked(Api::Messages, block.get("thinking").text().into_owned(), signature)
    });
    let thought = carried.get("thoughtSignature").text().nonempty();
    let thought = thought.map(|it| {
        Signed::unmarked(
            Api::Gemini,
            Text::default(),
            Signature::opaque(it).labelled(Text::escaped(ON_CALL)),
        )
    });
    (thinking.chain(thought).collect(), carried.get("id").text().into_owned().nonempty())
}
