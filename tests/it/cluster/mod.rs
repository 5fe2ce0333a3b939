//! Several nodes on a real Redis, as one gateway.

mod placement;
