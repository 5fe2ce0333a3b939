//! Withholds what a server offers unless an admin has approved it, or it was in the first catalog.
//!
//! The [`pins`] are in the gateway's records, and each node holds them in a [`Gate`], which the routes
//! ask. [`upkeep`] keeps the gates current, and [`review`] is the admin's side.

mod canonical;
mod difference;
mod pins;
mod review;
mod survey;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::ArcSwap;
use greenroom_actors::{Entry, ServerInfo};
use serde::Serialize;
use utoipa::ToSchema;

use self::pins::Pins;
pub use self::review::{Approved, Change, Review, approve, review};
pub use self::survey::withheld;
pub use self::upkeep::{hear, settle, start};

static REVISION: AtomicU64 = AtomicU64::new(0);

/// Changes after any gate's pins have, so that no view made under the old ones is used again.
pub fn revision() -> u64 {
    REVISION.load(Ordering::Acquire)
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = PinState)]
enum State {
    /// The store has yet to answer.
    #[default]
    Unknown,
    /// The first catalog will be pinned.
    Unpinned,
    Pinned,
    /// There may have been pins, so only an admin makes new ones.
    Lost,
}

#[derive(Default, PartialEq)]
struct Standing {
    state: State,
    /// Empty unless the state is `Pinned`.
    pins: Pins,
}

/// One server's pins on this node. It lasts as long as the server has `approval: required`.
#[derive(Default)]
pub struct Gate {
    standing: ArcSwap<Standing>,
    /// The store may have newer pins.
    is_stale: AtomicBool,
    /// Held from reading the store to taking in what it said, so that old pins never replace new ones.
    turn: tokio::sync::Mutex<()>,
    survey: parking_lot::Mutex<Option<survey::Kept>>,
}

impl Gate {
    pub fn admits(&self, tool: &Entry) -> bool {
        self.standing.load().pins.find(Some(&tool.key[..]), tool.definition.text()).is_some()
    }

    fn admits_instructions(&self, text: &str) -> bool {
        self.standing.load().pins.find(None, &pins::quoted(text)).is_some()
    }

    fn state(&self) -> State {
        self.standing.load().state
    }

    /// True if that is a change.
    fn replace(&self, standing: Standing) -> bool {
        let changes = **self.standing.load() != standing;
        if changes {
            self.standing.store(Arc::new(standing));
            REVISION.fetch_add(1, Ordering::Release);
        }
        changes
    }
}

impl crate::Server {
    /// Those that clients may be given.
    pub fn instructions<'a>(&self, hello: &'a ServerInfo) -> Option<&'a String> {
        let is_admitted =
            |text: &&String| self.gate.as_ref().is_none_or(|gate| gate.admits_instructions(text));
        hello.instructions.as_ref().filter(is_admitted)
    }
}
