//! Writes server-sent events.

use bytes::Bytes;

use crate::json::Json;
use crate::jsonrpc;

/// The media type of a stream of server-sent events.
pub const MEDIA_TYPE: &str = "text/event-stream";

/// Returns a comment that keeps an idle stream open.
pub fn keep_alive() -> Bytes {
    Bytes::from_static(b": keep-alive\n\n")
}

/// Returns the event that carries a JSON-RPC message.
pub fn message(id: Option<&str>, message: Json) -> Bytes {
    let id = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
    [id.as_bytes(), b"event: message\ndata: ", &jsonrpc::line(message), b"\n"].concat().into()
}

/// Returns an event of a model's stream.
pub fn named(name: Option<&str>, data: Json) -> Vec<u8> {
    let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
    [name.as_bytes(), b"data: ", &jsonrpc::line(data), b"\n"].concat()
}

/// Returns an empty event, which gives the client an id to resume from.
pub fn priming(id: &str) -> Bytes {
    format!("id: {id}\nretry: 1000\ndata: \n\n").into()
}

/// Returns the event that tells a client of the 2024-11-05 transport where to post.
pub fn endpoint(path: &str) -> Bytes {
    format!("event: endpoint\ndata: {path}\n\n").into()
}
