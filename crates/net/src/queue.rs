//! Provides a channel that is bounded by bytes. Sending never waits, so a slow receiver holds up
//! nobody.
//!
//! Every call has one and most never use it, so it allocates nothing for items until the first comes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// This is what an item costs apart from its own bytes, so that tiny ones are bounded too.
const OVERHEAD: usize = 128;

struct State<T> {
    items: VecDeque<(T, usize)>,
    queued: usize,
    /// True once either end is gone.
    closed: bool,
    receiver: Option<Waker>,
}

/// Makes a channel that queues up to about `budget` bytes.
pub fn bounded<T>(budget: usize) -> (Sender<T>, Receiver<T>) {
    let state = State { items: VecDeque::new(), queued: 0, closed: false, receiver: None };
    let state = Arc::new(Mutex::new(state));
    (Sender { state: state.clone(), budget }, Receiver(state))
}

/// The sending end of a channel. Dropping it closes the channel.
pub struct Sender<T> {
    state: Arc<Mutex<State<T>>>,
    budget: usize,
}

impl<T> Sender<T> {
    /// Queues an item, and returns false if it was dropped instead. Any one item fits while the
    /// budget is not yet spent.
    pub fn send(&self, item: T, size: usize) -> bool {
        self.push(item, size, self.budget)
    }

    /// Queues an item whatever the budget. It is for the few items that must not be dropped.
    pub fn force_send(&self, item: T) {
        self.push(item, 0, usize::MAX);
    }

    fn push(&self, item: T, size: usize, budget: usize) -> bool {
        let mut state = self.state.lock();
        let fits = !state.closed && state.queued < budget;
        if fits {
            state.queued += size + OVERHEAD;
            state.items.push_back((item, size + OVERHEAD));
            state.wake();
        }
        fits
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.wake();
    }
}

/// The receiving end of a channel.
pub struct Receiver<T>(Arc<Mutex<State<T>>>);

impl<T> State<T> {
    fn wake(&mut self) {
        if let Some(receiver) = self.receiver.take() {
            receiver.wake();
        }
    }

    fn pop(&mut self) -> Option<T> {
        let (item, cost) = self.items.pop_front()?;
        self.queued -= cost;
        Some(item)
    }
}

impl<T> Receiver<T> {
    /// Waits for the next item. Returns `None` once the sender is gone and the queue is empty.
    pub async fn recv(&mut self) -> Option<T> {
        poll_fn(|cx| {
            let mut state = self.0.lock();
            if state.items.is_empty() && !state.closed {
                state.receiver = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(state.pop())
        })
        .await
    }

    /// Returns the next item, if one is queued.
    pub fn try_recv(&mut self) -> Option<T> {
        self.0.lock().pop()
    }
}

/// What is left is dropped now, since an input request among it is refused only by that.
impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        (state.closed, state.receiver) = (true, None);
        let left = std::mem::take(&mut state.items);
        drop(state);
        drop(left);
    }
}
