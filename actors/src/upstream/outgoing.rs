//! Describes one request on its way to a server.

use std::cell::Cell;

use greenroom_protocol::era::Era;
use greenroom_util::next_id;

use super::switchboard::Party;
use crate::Sink;
use crate::call::Headers;

/// One request, apart from its params.
pub(super) struct Outgoing<'a> {
    pub id: u64,
    pub era: Era,
    pub method: &'a str,
    pub party: Party,
    pub sink: Option<&'a Sink>,
    /// A caller's own. None: the instance's.
    pub headers: Option<&'a Headers>,
    pub limit: usize,
    /// After a failure: whether the server had shown any sign of working on the request.
    pub begun: Cell<bool>,
}

impl<'a> Outgoing<'a> {
    /// A request of the gateway's own.
    pub fn upkeep(era: Era, method: &'a str, limit: usize) -> Self {
        Self {
            id: next_id(),
            era,
            method,
            party: Party::Gateway,
            sink: None,
            headers: None,
            limit,
            begun: Cell::new(false),
        }
    }
}
