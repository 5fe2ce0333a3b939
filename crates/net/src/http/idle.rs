//! Measures how long a pool of connections has gone unused.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

/// About how long it is since a pool was asked for, or read from.
#[derive(Clone, Default)]
pub struct Idleness(pub Rc<Cell<Duration>>);

impl Idleness {
    pub fn end(&self) {
        self.0.set(Duration::ZERO);
    }
}
