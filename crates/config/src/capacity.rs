//! Reads `capacity`, which limits how much the gateway takes on at once.

use super::error::Result;
use super::field::Field;
use super::section::Section;

/// The limits on the requests, connections and bytes that the gateway holds at once.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub requests: usize,
    /// The most connections on each listener.
    pub connections: usize,
    pub request_bytes: usize,
    pub reply_bytes: usize,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            requests: 20_000,
            connections: 50_000,
            request_bytes: 512 << 20,
            reply_bytes: 512 << 20,
        }
    }
}

/// Reads the `capacity` section.
pub fn read(field: Field) -> Result<Capacity> {
    let section = Section::new(field, &["requests", "connections", "requestBytes", "replyBytes"])?;
    let mut capacity = Capacity::default();
    section.set("requests", &mut capacity.requests, |field| field.at_least(1))?;
    section.set("connections", &mut capacity.connections, |field| field.at_least(1))?;
    section.set("requestBytes", &mut capacity.request_bytes, Field::size)?;
    section.set("replyBytes", &mut capacity.reply_bytes, Field::size)?;
    Ok(capacity)
}
