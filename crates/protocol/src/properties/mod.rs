//! What must hold for any input, however spoilt.

mod envelopes;
mod names;
mod tunnel;
