//! Waits until a list can be answered from the catalogs. Usually there is nothing to wait for.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::time::timeout_at;

use super::snapshot::Snapshot;
use super::{Backend, Refresh, State};
use crate::{Caller, collector};

/// Waits for the servers that are on their first start with no catalog, and asks again those that
/// have `refresh: 0s`. Wakes no lazy server.
pub async fn prepare_lists<'a>(backends: impl Iterator<Item = &'a Backend>, caller: &Caller) {
    let (mut starting, mut live) = (Vec::new(), Vec::new());
    for backend in backends {
        let snapshot = backend.0.snapshot.load();
        if own_catalog_deadline(&snapshot, caller).is_some()
            || first_start_deadline(&snapshot).is_some()
        {
            starting.push(backend.first_catalog(caller));
        } else if snapshot.spec.refresh.is_zero()
            && (snapshot.own.state != State::Idle || snapshot.spec.personal)
        {
            live.push(backend.clone());
        }
    }
    if !starting.is_empty() || !live.is_empty() {
        tokio::join!(join_all(starting), refresh(&live, Refresh(Some(caller.clone()))));
    }
}

/// Has these servers list again, and waits until the longest list timeout among them.
pub(crate) async fn refresh(backends: &[Backend], message: Refresh) {
    let time_limit =
        backends.iter().map(|backend| backend.spec().timeouts.list).max().unwrap_or_default();
    let recipients = backends
        .iter()
        .map(|backend| (backend.name().clone(), backend.actor().clone().recipient()));
    let report =
        collector::collect(recipients, message, tokio::time::Instant::now() + time_limit).await;
    if !report.late.is_empty() || !report.failed.is_empty() {
        tracing::debug!(late = ?report.late, failed = ?report.failed, "some catalogs were not refreshed");
    }
}

fn first_start_deadline(snapshot: &Snapshot) -> Option<Instant> {
    let began = snapshot
        .own
        .first_start
        .filter(|_| snapshot.own.catalog.is_none() && snapshot.own.state == State::Starting)?;
    Some(began + snapshot.spec.timeouts.list).filter(|deadline| *deadline > Instant::now())
}

/// Returns how long to wait for the caller's own catalog, if at all. A caller with credentials of
/// its own is shown what the server lists for those. If that is not known yet, its instance is
/// started, and only the first start is waited for.
fn own_catalog_deadline(snapshot: &Snapshot, caller: &Caller) -> Option<Instant> {
    let asleep = snapshot.spec.lazy && snapshot.own.state == State::Idle;
    if asleep || !snapshot.is_personal(caller) {
        return None;
    }
    let (now, time_limit) = (Instant::now(), snapshot.spec.timeouts.list);
    match snapshot.scoped.get(&snapshot.scope_of(caller)) {
        None => Some(now + time_limit),
        Some(slot) if slot.catalog.is_some() => None,
        Some(slot) => Some(slot.first_start.map_or(now, |began| began + time_limit)),
    }
}

impl Backend {
    async fn first_catalog(&self, caller: &Caller) {
        let personal = own_catalog_deadline(&self.0.snapshot.load(), caller);
        if let Some(deadline) = personal {
            return drop(timeout_at(deadline.into(), self.lease(caller)).await);
        }
        loop {
            let changed = self.0.changed.notified();
            let Some(deadline) = first_start_deadline(&self.0.snapshot.load()) else { return };
            let _ = timeout_at(deadline.into(), changed).await;
        }
    }

    /// Returns whether the background refresh should ask this server now.
    pub(crate) fn is_due(&self) -> bool {
        let snapshot = self.0.snapshot.load();
        snapshot.instances().next().is_some()
            && !snapshot.spec.refresh.is_zero()
            && snapshot.listed.elapsed() >= snapshot.spec.refresh
    }
}
