//! Serves one of this process's servers to another, which reaches it through a tunnel.
//!
//! The other process has a backend actor of its own for it, whose transport is `upstream::relay`.

mod holders;
mod reporter;
mod serve;
mod wire;

pub(crate) use self::holders::Holders;
pub use self::serve::{serve, serve_holding, serve_nothing};
pub use self::wire::under_terms;
pub(crate) use self::wire::{client, terms};
