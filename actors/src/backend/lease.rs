//! Keeps an instance alive while a call uses it. A retired instance lives until its leases end,
//! which is why a restart fails no call.

use std::sync::Arc;

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::instance::Instance;

/// A guard that keeps an instance running until it is dropped.
pub struct Lease {
    pub(crate) instance: Arc<Instance>,
    _token: TaskTrackerToken,
}

impl Lease {
    /// Takes a lease on the instance, even if that has retired.
    pub(super) fn take(instance: &Arc<Instance>) -> Self {
        Self { _token: instance.leases.token(), instance: instance.clone() }
    }

    /// Returns true if the instance takes calls. Ask it after taking the lease, so that the
    /// instance cannot end in between.
    pub(super) fn is_valid(&self) -> bool {
        !self.instance.leases.is_closed() && self.instance.end_reason().is_none()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.instance.touch();
    }
}
