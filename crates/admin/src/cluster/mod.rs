//! Puts an admin's request to one node or to all of them, and combines their replies.
//!
//! A handler turns its request into a [`NodeQuery`], which any node can execute. A gateway without
//! Redis is treated as a cluster of one.

mod execute;
mod overview;
mod query;
mod read;
mod rollout;
mod select;
mod transport;

pub use self::overview::overview;
pub use self::query::{Action, NodeQuery};
pub use self::read::{read, read_merged};
pub use self::rollout::roll_out;
pub use self::select::NodeSelector;
pub use self::transport::serve;
