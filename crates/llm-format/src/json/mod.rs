//! Reads and writes JSON without unescaping its strings.
//!
//! A conversation is mostly text that a translation only moves. So a body is indexed once, its
//! values stay slices of it, and the new body is written straight into one buffer.

#[macro_use]
mod write;

mod edits;
mod node;
mod repair;
mod strict;
mod text;

pub use edits::Edits;
pub use node::{Document, Node};
pub use repair::{arguments_object, compact, is_object, without_lone_surrogates};
pub use strict::Parsed;
pub use text::Text;
pub use write::{Lazy, NULL, Raw, Value, Writer, array, joined, nullable};
