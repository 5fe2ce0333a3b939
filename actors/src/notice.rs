//! Defines what a server reports outside any call.

use std::sync::Arc;
use std::time::Instant;

use bytestring::ByteString;
use greenroom_protocol::Object;
use greenroom_protocol::listing::Kind;

use crate::{Event, Scope};

/// News from a server that belongs to no call.
pub enum Notice {
    /// Unless it is `announced`, open sessions keep the list that they have.
    /// A client that arrived after `at` has seen only the new list.
    ListChanged { kind: Kind, announced: bool, at: Instant },
    /// The config has changed, and with it sessions lose the tools that they were holding on to.
    Unpinned(Arc<crate::Catalog>),
    /// A notification that names a task or an elicitation, for whichever client owns that.
    Owned { method: ByteString, params: Object },
    /// From an instance that serves one session.
    Event(Event),
}

impl Notice {
    pub(crate) fn may_be_owned(method: &str) -> bool {
        matches!(method, "notifications/tasks/status" | "notifications/elicitation/complete")
    }
}

/// Takes each notice with the server's name and the scope of the instance. It must not block.
pub type Notices = Arc<dyn Fn(&Arc<str>, &Scope, Notice) + Send + Sync>;
