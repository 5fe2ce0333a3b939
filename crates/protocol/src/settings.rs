//! The settings of a server that both ends of a tunnel know.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EraChoice {
    Auto,
    Modern,
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Isolation {
    Shared,
    User,
    Session,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    pub start: Duration,
    pub list: Duration,
    pub call: Duration,
    /// Progress restarts a call's timeout, but never past this total.
    pub max_call: Duration,
    pub drain: Duration,
}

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
