//! Counts the memory that large bodies take, for as long as any slice of them lives.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

/// A body up to this size is not counted: its connection may buffer more than that anyway.
pub const MAX_UNCOUNTED_BYTES: usize = 32 << 10;

/// The memory of the request bodies that are held.
pub static REQUESTS: MemoryBudget = MemoryBudget(AtomicUsize::new(0));
/// The memory of the replies that clients have yet to take.
pub static REPLIES: MemoryBudget = MemoryBudget(AtomicUsize::new(0));

/// A count of the bytes that one kind of body takes.
pub struct MemoryBudget(AtomicUsize);

impl MemoryBudget {
    /// Returns how many bytes are reserved.
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Makes an empty reservation.
    pub fn reserve(&'static self) -> Reservation {
        Reservation { of: self, bytes: 0 }
    }
}

/// One body's part of a [`MemoryBudget`], which is given back on drop.
pub struct Reservation {
    of: &'static MemoryBudget,
    bytes: usize,
}

impl Reservation {
    /// Returns true if this body may grow to `bytes`. A body that is alone always fits, or one above
    /// `max` would be told to retry for ever.
    pub fn would_fit(&self, bytes: usize, max: usize) -> bool {
        let others = self.of.bytes() - self.bytes;
        others == 0 || others.saturating_add(bytes) <= max
    }

    /// Raises the reservation to `bytes`.
    pub fn grow_to(&mut self, bytes: usize) {
        self.of.0.fetch_add(bytes - self.bytes, Ordering::Relaxed);
        self.bytes = bytes;
    }

    /// Returns the same bytes, which hold the reservation until the last slice of them is dropped.
    pub fn tie_to(self, body: Bytes) -> Bytes {
        if self.bytes == 0 { body } else { Bytes::from_owner(Counted { body, _reservation: self }) }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.of.0.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}

struct Counted {
    body: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

/// Counts a reply until its client has taken it. Its call has run, so it is never refused.
pub fn unsent(reply: Bytes) -> Bytes {
    let mut reservation = REPLIES.reserve();
    if reply.len() > MAX_UNCOUNTED_BYTES {
        reservation.grow_to(reply.len());
    }
    reservation.tie_to(reply)
}
