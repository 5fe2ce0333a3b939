//! Tracks the other processes that hold instances of a server, and passes its notices to them.

use std::collections::HashMap;

use greenroom_protocol::tunnel::Report;
use greenroom_util::next_id;
use parking_lot::Mutex;

use crate::reporter::Reporter;
use crate::{Notice, Scope};

/// The streams on which other processes hold one server's instances.
#[derive(Default)]
pub struct Holders(Mutex<HashMap<u64, (Scope, Reporter)>>);

/// The registration of one holder, which ends when it is dropped.
pub struct Holder<'a>(&'a Holders, u64);

impl Holders {
    /// Sends the notices of this scope to `reporter`, until the returned guard is dropped.
    pub fn add(&self, scope: Scope, reporter: Reporter) -> Holder<'_> {
        let id = next_id();
        self.0.lock().insert(id, (scope, reporter));
        Holder(self, id)
    }

    /// Returns true if some process holds this scope's instance.
    pub fn has(&self, scope: &Scope) -> bool {
        self.0.lock().values().any(|(held, _)| held == scope)
    }

    /// Passes a notice to the scope's holders. Returns it for local clients too, unless it was for
    /// one client and a holder took it.
    pub fn dispatch(&self, scope: &Scope, notice: Notice) -> Option<Notice> {
        let all = self.0.lock();
        let mut holders = all.values().filter(|(held, _)| held == scope).map(|(_, to)| to);
        match notice {
            Notice::ListChanged { kind, .. } => {
                holders.for_each(|holder| holder.offer(Report::Changed(kind), 0));
            }
            Notice::Owned { ref method, ref params } => holders.for_each(|holder| {
                let (size, method, params) = (params.size(), method.clone(), params.clone());
                holder.offer(Report::Owned { method, params }, size);
            }),
            Notice::Event(event) => {
                let Some(holder) = holders.next() else { return Some(Notice::Event(event)) };
                holder.event(event);
                return None;
            }
            Notice::Unpinned(_) => {}
        }
        Some(notice)
    }
}

impl Drop for Holder<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
