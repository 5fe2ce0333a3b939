//! Writes server-sent events.

use bytes::Bytes;

use crate::json::Json;
use crate::jsonrpc;

pub const MEDIA_TYPE: &str = "text/event-stream";

pub fn keep_alive() -> Bytes {
    Bytes::from_static(b": keep-alive\n\n")
}

pub fn message(id: Option<&str>, message: Json) -> Bytes {
    let id = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
    [id.as_bytes(), b"event: message\ndata: ", &jsonrpc::line(message), b"\n"].concat().into()
}

/// An event of a model's stream.
pub fn named(name: Option<&str>, data: Json) -> Vec<u8> {
    let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
    [name.as_bytes(), b"data: ", &jsonrpc::line(data), b"\n"].concat()
}

/// Gives the client an id to resume from before there is anything to say.
pub fn priming(id: &str) -> Bytes {
    format!("id: {id}\nretry: 1000\ndata: \n\n").into()
}

/// Tells a client of the 2024-11-05 transport where to post.
pub fn endpoint(path: &str) -> Bytes {
    format!("event: endpoint\ndata: {path}\n\n").into()
}
