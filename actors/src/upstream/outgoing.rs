//! Describes one request on its way to a server.

use std::cell::Cell;
use std::sync::Arc;

use greenroom_protocol::era::Era;
use greenroom_util::next_id;
use greenroom_util::pool::Reservation;

use super::demux::CallOwner;
use crate::Sink;
use crate::call::Headers;

/// One request, apart from its params.
pub(super) struct Outgoing<'a> {
    pub id: u64,
    pub era: Era,
    pub method: &'a str,
    pub owner: CallOwner,
    pub sink: Option<&'a Sink>,
    /// The caller's own headers, or `None` to send the instance's.
    pub headers: Option<&'a Headers>,
    pub limit: usize,
    /// The reservation in which the reply is counted as it arrives.
    pub reply: Option<&'a Arc<Reservation>>,
    /// True if the server has shown any sign of working on the request. It is read after a failure.
    pub begun: Cell<bool>,
}

impl<'a> Outgoing<'a> {
    /// Makes a request that the gateway sends for itself.
    pub fn internal(era: Era, method: &'a str, limit: usize) -> Self {
        Self {
            id: next_id(),
            era,
            method,
            owner: CallOwner::Gateway,
            sink: None,
            headers: None,
            limit,
            reply: None,
            begun: Cell::new(false),
        }
    }
}
