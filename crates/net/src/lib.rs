//! Carries bytes to other machines: outgoing HTTP with TLS and proxies, the tunnel's streams, and file transfer.

mod error;
pub mod http;
pub mod queue;
pub mod transfer;
pub mod tunnel;

pub use self::error::CallError;
