//! Names who holds a reservation, and tells them when they must give it up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::SetOnce;

/// The principal of everybody who has shown no key. Together they are the first to be shed.
pub const ANONYMOUS: &str = "gateway:anonymous";

/// The cause with which a consumer that has been [abandoned](Consumer::abandon) is shed.
pub const ABANDONED: &str = "its client has left";

/// One request, connection or queue of a principal. It is shed as a whole, with all that it holds
/// in every pool.
#[derive(Clone)]
pub struct Consumer(Arc<Inner>);

struct Inner {
    principal: Arc<str>,
    cause: SetOnce<&'static str>,
    is_abandoned: AtomicBool,
    on_shed: Option<Box<dyn Fn(&'static str) + Send + Sync>>,
}

impl Consumer {
    /// Makes a consumer whose task must await [`Self::until_shed`], and then drop its reservations.
    pub fn new(principal: Arc<str>) -> Self {
        Self(Arc::new(Inner {
            principal,
            cause: SetOnce::new(),
            is_abandoned: false.into(),
            on_shed: None,
        }))
    }

    /// Makes a consumer that `on_shed` frees. That runs once, on the thread of whoever needs the room.
    pub fn with_callback(
        principal: Arc<str>,
        on_shed: impl Fn(&'static str) + Send + Sync + 'static,
    ) -> Self {
        let (cause, is_abandoned) = Default::default();
        Self(Arc::new(Inner { principal, cause, is_abandoned, on_shed: Some(Box::new(on_shed)) }))
    }

    /// Returns the id of the principal to whom its reservations are accounted.
    pub fn principal(&self) -> &Arc<str> {
        &self.0.principal
    }

    /// Returns the cause once the consumer has been shed.
    pub async fn until_shed(&self) -> &'static str {
        self.0.cause.wait().await
    }

    /// Notes that nobody will read the reply. The work goes on, but is shed if a large reply begins to arrive.
    pub fn abandon(&self) {
        self.0.is_abandoned.store(true, Ordering::Relaxed);
    }

    /// Sheds the consumer if it has been abandoned, and returns true if so.
    pub(super) fn shed_if_abandoned(&self) -> bool {
        let is_abandoned = self.0.is_abandoned.load(Ordering::Relaxed);
        if is_abandoned {
            self.shed(ABANDONED);
        }
        is_abandoned
    }

    /// Tells the consumer to give up all that it holds.
    pub(super) fn shed(&self, cause: &'static str) {
        if let (Ok(()), Some(on_shed)) = (self.0.cause.set(cause), &self.0.on_shed) {
            on_shed(cause);
        }
    }
}
