//! Carries many streams of messages over one ordered link, each with flow control of its own.
//!
//! A reply is whatever comes back on the stream that asked. Only the side that opens a stream
//! numbers it, and a frame for a stream that is not open on this link is dropped.

mod faults;
mod mux;
mod pipe;
#[cfg(test)]
mod properties;
pub mod socket;

#[cfg(test)]
mod tests;

pub use self::mux::{FrameWriter, Mux, Receiver, Sender, Side, Stream, Violation};

/// The reason why a stream could not be opened, read or written.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum StreamError {
    #[error("the far side ended it")]
    Closed,
    #[error("the tunnel closed")]
    Disconnected,
    #[error("the tunnel has too many streams open")]
    TooManyStreams,
    #[error("a message is larger than {0} bytes")]
    TooLarge(usize),
    #[error("a message is not as expected; the two sides may be different releases")]
    Malformed,
}
