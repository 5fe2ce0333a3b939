//! Defines the settings of a server that both ends of a tunnel know.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The era that the operator has chosen for a server. `Auto` finds it by probing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EraChoice {
    Auto,
    Modern,
    Legacy,
}

/// The unit for which a server gets an instance of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Isolation {
    Shared,
    User,
    Session,
}

/// The time limits of one server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    pub start: Duration,
    pub list: Duration,
    pub call: Duration,
    /// The limit on a call's total time. Progress restarts the call's timeout, but never past this.
    pub max_call: Duration,
    pub drain: Duration,
}

/// The size limits of one server's messages, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sizes {
    pub request: usize,
    pub list: usize,
    pub result: usize,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            start: Duration::from_secs(60),
            list: Duration::from_secs(20),
            call: Duration::from_secs(120),
            max_call: Duration::from_secs(3600),
            drain: Duration::from_secs(30),
        }
    }
}

impl Default for Sizes {
    fn default() -> Self {
        Self { request: 10 << 20, list: 4 << 20, result: 10 << 20 }
    }
}
