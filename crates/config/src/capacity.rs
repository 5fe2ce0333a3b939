//! How much the gateway takes on at once.

use super::error::Result;
use super::field::Field;
use super::table::Section;

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub requests: usize,
    /// For each listener.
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

pub fn read(field: Field) -> Result<Capacity> {
    let table = Section::new(field, &["requests", "connections", "requestBytes", "replyBytes"])?;
    let mut capacity = Capacity::default();
    table.set("requests", &mut capacity.requests, |field| field.at_least(1))?;
    table.set("connections", &mut capacity.connections, |field| field.at_least(1))?;
    table.set("requestBytes", &mut capacity.request_bytes, Field::size)?;
    table.set("replyBytes", &mut capacity.reply_bytes, Field::size)?;
    Ok(capacity)
}
