//! Defines the messages that move a file between shared folders.
//!
//! The side that has the file sends its chunks and a [`Status::End`], and the other side answers with
//! [`Status::Done`]. Either may give up at any time, with [`Status::Failed`] or by closing the stream.

use std::fmt;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::MAX_FRAGMENT_BYTES;
use crate::Json;

/// The maximum size of a chunk, which with its leading byte fills one fragment.
pub const MAX_CHUNK_BYTES: usize = MAX_FRAGMENT_BYTES - 1;
const MAX_LOCATION: usize = 2048;

/// A request to move a file. It names its slots, so a node that does not have them can pass it on
/// as it is.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Transfer {
    /// A [`Status::File`] comes back, and then the file.
    Read { from: Location },
    /// The file follows.
    Write { to: Location, replace: bool, file: FileInfo },
    /// [`Status::Progress`] comes back, and none of the file.
    Copy { from: Location, to: Location, replace: bool },
}

impl Transfer {
    /// Returns the source and the destination. `None` stands for the side that opened the stream.
    pub fn ends(&self) -> [Option<&Location>; 2] {
        match self {
            Self::Read { from } => [Some(from), None],
            Self::Write { to, .. } => [None, Some(to)],
            Self::Copy { from, to, .. } => [Some(from), Some(to)],
        }
    }
}

/// A file in the shared folder of a slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub slot: String,
    /// The path within the slot's shared folder.
    pub path: String,
}

impl Location {
    /// Reads `slot:path`. As for scp, text with a slash before its first colon is something else.
    pub fn parse(text: &str) -> Result<Option<Self>, FileFault> {
        match text.split_once(':').filter(|(slot, _)| !slot.is_empty() && !slot.contains('/')) {
            Some(_) if text.len() > MAX_LOCATION => Err(FileFault::TooLong),
            parts => Ok(parts.map(|(slot, path)| Self { slot: slot.into(), path: path.into() })),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.slot, self.path)
    }
}

/// The description of a file that precedes its contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileInfo {
    /// The file's name, without its folder.
    pub name: String,
    pub size: u64,
    /// Unix permissions.
    pub mode: u32,
}

/// The number of bytes that have been copied, and the total.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub done: u64,
    pub size: u64,
}

/// The receipt for a file that has been stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Copied {
    /// The path at which the file was stored.
    pub to: String,
    pub size: u64,
    pub sha256: String,
}

/// A control message of a transfer.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    File(FileInfo),
    End { sha256: String },
    Progress(Progress),
    Done(Copied),
    Failed(FileFault),
}

/// One message of a transfer's stream.
#[derive(Debug, PartialEq)]
pub enum Message {
    Chunk(Bytes),
    Status(Status),
}

impl Message {
    /// Encodes the message: a chunk after a zero byte, and a status as JSON.
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Chunk(bytes) => [&[0][..], bytes].concat().into(),
            Self::Status(status) => Json::of(status).into_bytes(),
        }
    }

    /// Decodes a message, or returns `None` if it is malformed.
    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        if bytes.first() == Some(&0) {
            bytes.advance(1);
            return Some(Self::Chunk(bytes));
        }
        serde_json::from_slice(&bytes).ok().map(Self::Status)
    }
}

/// The reason why a transfer failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum FileFault {
    #[error("this key may not transfer files; its group needs `fileTransfer: true`")]
    Forbidden,
    #[error("the transfer was cut off, since the gateway's config no longer allows it")]
    Revoked,
    /// The slot does not exist, or the caller may not use it.
    #[error("there is no slot {0:?}")]
    NoSlot(String),
    #[error("the slot {0:?} is detached")]
    Detached(String),
    #[error("the slot {0:?} is stopped")]
    Stopped(String),
    #[error("the slot {0:?} shares no folder; attach it with --share DIR")]
    NoShare(String),
    #[error("{0}")]
    Limit(String),
    #[error("too much is under way; try again later")]
    Busy,
    #[error("a `slot:path` may have at most {MAX_LOCATION} bytes")]
    TooLong,
    #[error("{0}: there is no such file")]
    NotFound(String),
    #[error("{0} leads outside the shared folder")]
    Outside(String),
    #[error("{0} already exists")]
    Exists(String),
    #[error("{0} is not a regular file")]
    NotAFile(String),
    #[error("{0} changed while it was being copied")]
    Changed(String),
    #[error("{0}: what arrived does not match the source's size and SHA-256 checksum")]
    Corrupt(String),
    #[error("{file}: {cause}")]
    Io { file: String, cause: String },
    #[error("the transfer broke off: {0}")]
    Broken(String),
    #[error("the transfer was cancelled")]
    Cancelled,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_colon_before_any_slash_names_a_slot() {
        let parts = |text| Location::parse(text).unwrap().map(|it| [it.slot, it.path]);
        assert_eq!(parts("a:in/b:c").unwrap(), ["a", "in/b:c"]);
        assert_eq!(parts("a:").unwrap(), ["a", ""]);
        for local in ["./a:b", "/a:b", "in/a:b", ":b", "a"] {
            assert_eq!(parts(local), None, "{local}");
        }
        assert_eq!(Location::parse(&"a:".repeat(1025)), Err(FileFault::TooLong));
    }

    #[test]
    fn the_layout_is_that_of_version_1() {
        let end = Message::Status(Status::End { sha256: "ab".into() });
        for (message, bytes) in
            [(Message::Chunk("{}".into()), "\0{}"), (end, r#"{"end":{"sha256":"ab"}}"#)]
        {
            assert_eq!(message.encode(), bytes);
            assert_eq!(Message::decode(bytes.into()), Some(message));
        }
    }
}
