//! Defines what a server reports outside any call.

use std::sync::Arc;
use std::time::Instant;

use bytestring::ByteString;
use greenroom_protocol::Object;
use greenroom_protocol::listing::Kind;

use crate::{Event, Scope};

/// A message from a server that belongs to no call.
pub enum Notice {
    /// A list has changed. Unless it is `announced`, open sessions keep the list that they have. A
    /// client that arrived after `at` has seen only the new list.
    ListChanged { kind: Kind, announced: bool, at: Instant },
    /// The config has changed, and with it sessions lose the tools that they were holding on to.
    Unpinned(Arc<crate::Catalog>),
    /// A notification that names a task or an elicitation, for whichever client owns that.
    Owned { method: ByteString, params: Object },
    /// An event from an instance that serves one session.
    Event(Event),
}

impl Notice {
    /// Returns true for the notifications that name a task or an elicitation.
    pub(crate) fn may_be_owned(method: &str) -> bool {
        matches!(method, "notifications/tasks/status" | "notifications/elicitation/complete")
    }
}

/// A callback that takes each notice, with the server's name and the instance's scope. It must not
/// block.
pub type Notices = Arc<dyn Fn(&Arc<str>, &Scope, Notice) + Send + Sync>;
