//! Reads `capacity`, which limits how much the gateway takes on at once.

use super::error::Result;
use super::field::Field;
use super::section::Section;

/// The limits that the config sets. The others follow the machine's memory.
#[derive(Clone, Copy, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapacitySettings {
    pub requests: Option<usize>,
    pub connections: Option<usize>,
    pub request_bytes: Option<usize>,
    pub reply_bytes: Option<usize>,
}

/// The limits on the requests, connections and bytes that the gateway holds at once.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub requests: usize,
    pub connections: usize,
    pub request_bytes: usize,
    pub reply_bytes: usize,
}

impl CapacitySettings {
    /// Returns the limits in force on this machine.
    pub fn in_force(self) -> Capacity {
        self.for_memory(greenroom_util::memory::available())
    }

    /// A request's body gets the smaller part, since it is copied as it is rewritten.
    fn for_memory(self, memory: usize) -> Capacity {
        Capacity {
            requests: self.requests.unwrap_or((memory / (128 << 10)).min(20_000)),
            connections: self.connections.unwrap_or((memory / (128 << 10)).min(50_000)),
            request_bytes: self.request_bytes.unwrap_or((memory / 16).min(512 << 20)),
            reply_bytes: self.reply_bytes.unwrap_or((memory / 8).min(512 << 20)),
        }
    }
}

/// Reads the `capacity` section.
pub fn read(field: Field) -> Result<CapacitySettings> {
    let section = Section::new(field, &["requests", "connections", "requestBytes", "replyBytes"])?;
    let mut capacity = CapacitySettings::default();
    let count = |field: Field| field.at_least(1).map(Some);
    let size = |field: Field| field.size().map(Some);
    section.set("requests", &mut capacity.requests, count)?;
    section.set("connections", &mut capacity.connections, count)?;
    section.set("requestBytes", &mut capacity.request_bytes, size)?;
    section.set("replyBytes", &mut capacity.reply_bytes, size)?;
    Ok(capacity)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_config_leaves_out_follows_the_memory() {
        let settings = CapacitySettings { requests: Some(7), ..CapacitySettings::default() };
        let small = Capacity {
            requests: 7,
            connections: 8192,
            request_bytes: 64 << 20,
            reply_bytes: 128 << 20,
        };
        assert_eq!(settings.for_memory(1 << 30), small);
        let large = Capacity {
            requests: 7,
            connections: 50_000,
            request_bytes: 512 << 20,
            reply_bytes: 512 << 20,
        };
        assert_eq!(settings.for_memory(64 << 30), large);
    }
}
