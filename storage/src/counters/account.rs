//! Defines who is charged, and the rows in which their use is reported.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Day, Owner, Usage, Window};

/// How many days of usage are kept, today included.
pub const DAYS_KEPT: u64 = 400;

/// The user and group that a request is charged to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub principal: Arc<str>,
    pub group: Option<Arc<str>>,
}

/// Identifies a total that limits are checked against: whose it is, their name, and its window.
pub type Meter = (Owner, Arc<str>, Window);

impl Account {
    /// Returns the user's or the group's meter for a window, or `None` if there is no group.
    pub fn meter(&self, owner: Owner, window: Window) -> Option<Meter> {
        let name = if owner == Owner::User { Some(&self.principal) } else { self.group.as_ref() };
        Some((owner, name?.clone(), window))
    }

    /// Returns the user's and the group's meters for these windows. Meters run without a limit too,
    /// so that one added at noon knows about the morning.
    pub(super) fn meters(&self, windows: [Window; 2]) -> impl Iterator<Item = Meter> {
        let both = |window| [Owner::User, Owner::Group].map(|owner| self.meter(owner, window));
        windows.into_iter().flat_map(both).flatten()
    }
}

/// The part of an account's use that a row of usage covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UsagePart {
    All,
    Server(Arc<str>),
    Model(Arc<str>),
}

/// What one account used on one day, in all or of one server or model.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageRow {
    pub day: Day,
    pub account: Account,
    pub part: UsagePart,
    pub usage: Usage,
}
