//! Checks what must hold for any input, however malformed.

mod envelopes;
mod names;
mod tunnel;
