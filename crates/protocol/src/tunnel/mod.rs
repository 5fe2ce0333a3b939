//! What travels between a gateway and `greenroom attach`.
//!
//! One socket carries [`Frame`]s, which make up many streams. A stream's first message is an
//! [`Opening`], which says what the rest of it is for.

pub mod files;
mod frame;
mod relay;

use serde::{Deserialize, Serialize};

pub use self::frame::{Frame, MAX_PIECE_BYTES, WINDOW, cost};
pub use self::relay::{Ask, Client, Fault, Report, Terms, Word};

/// The WebSocket subprotocol. A change that an older peer would misread takes a new number.
pub const VERSION: &str = "greenroom.tunnel.v1";
pub const PATH: &str = "v1/tunnel";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Opening {
    /// From `attach`. The slot is filled for as long as the stream lasts, and [`Standing`]s come back.
    Fill(Offer),
    /// From `cp` to the gateway, and from the gateway to the process that shares the folder.
    File(files::Transfer),
    /// From `attach`. The bytes of one HTTP/1.1 connection follow, a piece to a message, both ways.
    Http,
    /// From the gateway, about the server in a slot. [`Report`]s come back.
    Relay { server: String, ask: Box<Ask> },
    /// Only from one node of a cluster to another.
    Errand(crate::Json),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub slot: String,
    /// The same for all of one process's sockets.
    pub process: String,
    /// The process has had the slot before. It may take it back, but not from a newer one.
    pub returning: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    Filled,
    /// Another process has the slot.
    Replaced,
    /// There is no such slot, or it is another user's.
    Refused,
}
