//! Defines what travels between a gateway and `greenroom attach`.
//!
//! One socket carries [`Frame`]s, which make up many streams. A stream's first message is an
//! [`StreamHeader`], which says what the rest of it is for.

pub mod files;
mod frame;
mod relay;

use serde::{Deserialize, Serialize};

pub use self::frame::{Frame, MAX_FRAGMENT_BYTES, WINDOW, cost};
pub use self::relay::{Client, Control, Fault, RelayRequest, Report, SlotSettings};

/// The WebSocket subprotocol. A change that an older peer would misread takes a new number.
pub const VERSION: &str = "greenroom.tunnel.v1";
/// The path of the tunnel's WebSocket, relative to the gateway's URL.
pub const PATH: &str = "v1/tunnel";

/// The first message of a stream, which says what the stream is for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StreamHeader {
    /// `attach` fills a slot for as long as the stream lasts, and [`SlotStatus`] messages come
    /// back.
    Fill(Offer),
    /// `cp` asks the gateway for a transfer, or the gateway asks the process that shares the
    /// folder.
    File(files::Transfer),
    /// `attach` opens an HTTP/1.1 connection. Its bytes follow both ways, a fragment to a message.
    Http,
    /// The gateway sends a request to the server in a slot, and [`Report`]s come back.
    Relay {
        server: String,
        #[serde(rename = "ask")]
        request: Box<RelayRequest>,
    },
    /// One node of a cluster sends a request to another. Nobody else may send this.
    #[serde(rename = "errand")]
    NodeRpc(crate::Json),
}

/// A process's offer to fill a slot.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub slot: String,
    /// An id of the process, which is the same on all of its sockets.
    pub process: String,
    /// True if the process has had the slot before. It may take it back, but not from a newer one.
    pub returning: bool,
}

/// The gateway's answer to an [`Offer`], and any later change to it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SlotStatus {
    Filled,
    /// Another process has the slot.
    Replaced,
    /// There is no such slot, or it is another user's.
    Refused,
}
