//! Reads and writes Gemini's `generateContent`.

mod read_reply;
mod read_request;
mod repair;
mod write_reply;
mod write_request;

use crate::Target;
use crate::codec::{Capabilities, EntranceCodec, ProviderCodec};
use crate::json::Node;

pub static PROVIDER: ProviderCodec = ProviderCodec {
    capabilities: |_| Capabilities::default(),
    write_request: write_request::write,
    reader: || Box::<read_reply::Reader>::default(),
    inspect: read_reply::inspect,
};

pub static ENTRANCE: EntranceCodec = EntranceCodec {
    need: read_request::need,
    read_request: read_request::read,
    write_reply: write_reply::whole,
    stream_writer: write_reply::stream,
    repair: repair::repair,
    mark: repair::mark,
};

/// Gemini takes this in place of a signature, on a call that it did not make itself.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

/// The label of a signature that came on a call, and must go back on one.
pub const ON_CALL: &str = "call";

/// Returns true for a model that takes a budget and not a level, needs no signatures, and on Vertex
/// refuses the ids of calls.
fn is_before_3(to: &Target) -> bool {
    to.version("gemini-").is_some_and(|version| version < (3, 0))
}

/// Returns true if a key is this name, which the API takes as `inlineData` or as `inline_data`.
fn is_named(key: &str, name: &str) -> bool {
    let letters = || key.bytes().filter(|byte| *byte != b'_');
    key == name
        || (key.len() > name.len() && letters().eq(name.bytes().map(|it| it.to_ascii_lowercase())))
}

/// Returns a member of a request under either of its spellings.
fn field<'a>(object: Node<'a>, name: &str) -> Node<'a> {
    object.members().filter(|member| is_named(member.key(), name)).last().unwrap_or_default()
}

/// Returns the items of a list, for which the API also takes one object.
fn repeated(list: Node) -> impl Iterator<Item = Node> + Clone {
    list.items().chain(list.is_object().then_some(list))
}

/// Returns the request to generate content, which one to count tokens may wrap.
fn unwrapped(body: Node) -> Node {
    field(body, "generateContentRequest").or(body)
}
