//! Measures how long a pool of connections has gone unused.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

/// The approximate time since a pool was last asked for a client or read from.
#[derive(Clone, Default)]
pub struct IdleTimer(pub Rc<Cell<Duration>>);

impl IdleTimer {
    /// Records that the pool is in use.
    pub fn reset(&self) {
        self.0.set(Duration::ZERO);
    }
}
