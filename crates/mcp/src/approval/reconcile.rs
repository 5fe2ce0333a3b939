//! Loads the pins, pins a first catalog, and announces what is withheld.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fs, io};

use futures_util::future::join_all;
use greenroom_actors::Catalog;
use greenroom_protocol::Json;
use greenroom_storage::StoreError;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::pending::{self, PendingChanges};
use super::pins::{self, Pins};
use super::{ApprovalTarget, Approvals, LoadedPins, PinState, canonical, diff};

/// How often the pins are read again. The event of an approval can be lost, and so can Redis's
/// state.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// How long a request waits for the store.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);
const PENDING_TTL: Duration = Duration::from_secs(600);
/// The table of the changes that already have their audit entry.
const ANNOUNCED_TABLE: &str = "withheld";
const ANNOUNCEMENT_TTL: Duration = Duration::from_secs(400 * 86_400);

/// What the store holds for a server.
pub enum StoredPins {
    Nothing,
    Record(Json),
    Unreadable,
}

/// Returns the path of the file which says that the server has had pins. A file outlasts both the
/// database and Redis.
fn marker_path(approvals: &Approvals, server: ApprovalTarget<'_>) -> PathBuf {
    approvals.store.pinned().join(canonical::sha256(&server.spec.name))
}

async fn write_marker(approvals: &Approvals, server: ApprovalTarget<'_>) -> io::Result<()> {
    let (path, store) = (marker_path(approvals, server), approvals.store);
    let write = move || {
        let _as_owner = store.as_owner();
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::File::create(path)?.sync_all()
    };
    spawn_blocking(write).await?
}

async fn lacks_marker(approvals: &Approvals, server: ApprovalTarget<'_>) -> bool {
    let path = marker_path(approvals, server);
    matches!(spawn_blocking(move || path.try_exists()).await, Ok(Ok(false)))
}

fn first_catalog(server: ApprovalTarget<'_>) -> Option<Arc<Catalog>> {
    server.backend.catalogs().into_iter().find(|catalog| pins::real_tools(catalog).is_some())
}

/// Reads and applies what the store holds. The caller must hold the sync lock.
async fn load(approvals: &Approvals, server: ApprovalTarget<'_>) -> Result<StoredPins, StoreError> {
    let (records, name) = (&approvals.records, &server.spec.name);
    let found = match records.get::<Json>(pins::TABLE, name).await {
        Ok(record) => record.map_or(StoredPins::Nothing, StoredPins::Record),
        Err(outage @ StoreError::Outage(_)) => return Err(outage),
        Err(_) => StoredPins::Unreadable,
    };
    // A node that knew nothing of a loss may have taken the next catalog for the first.
    let is_trusted = |pins: &Pins| {
        records.lost_at().is_none()
            || pins.first_in.is_none()
            || pins.first_in != approvals.peers.redis_began()
    };
    let pins = match &found {
        StoredPins::Record(record) => record.decode().filter(is_trusted),
        StoredPins::Nothing | StoredPins::Unreadable => None,
    };
    let is_new = async || {
        matches!(server.approval.state(), PinState::Unknown | PinState::Unpinned)
            && records.lost_at().is_none()
            && lacks_marker(approvals, server).await
    };
    let state = match (&pins, &found) {
        (Some(_), _) => PinState::Pinned,
        (None, StoredPins::Nothing) if is_new().await => PinState::Unpinned,
        (None, _) => PinState::Lost,
    };
    apply(approvals, server, LoadedPins { state, pins: pins.unwrap_or_default() }).await;
    Ok(found)
}

/// Puts pins in force on this node, and tells clients if that changes anything.
pub(super) async fn apply(approvals: &Approvals, server: ApprovalTarget<'_>, loaded: LoadedPins) {
    let (state, name) = (loaded.state, &server.spec.name);
    if !server.approval.replace(loaded, &approvals.revision) || state == PinState::Unpinned {
        return;
    }
    approvals.notify(server.backend.name());
    if state == PinState::Lost {
        tracing::error!(server = name, "its pins are lost, so all its tools await approval");
    } else if let Err(error) = write_marker(approvals, server).await {
        tracing::warn!(server = name, "cannot note that it has pins: {error}");
    }
}

/// Reads and applies what the store holds, after pinning the first catalog if that is due. The
/// caller must hold the sync lock.
pub async fn sync(
    approvals: &Approvals,
    server: ApprovalTarget<'_>,
) -> Result<StoredPins, StoreError> {
    if server.approval.state() != PinState::Pinned {
        // A loss must be known before a missing record is judged.
        approvals.peers.check_for_loss().await?;
    }
    let found = load(approvals, server).await?;
    let Some(catalog) =
        first_catalog(server).filter(|_| server.approval.state() == PinState::Unpinned)
    else {
        return Ok(found);
    };
    let pins = Pins::first(&catalog, approvals.peers.redis_began());
    approvals.records.swap(pins::TABLE, &server.spec.name, None, Some(&pins), None).await?;
    approvals.records.flush().await?;
    load(approvals, server).await
}

/// Waits briefly for the servers whose pins are about to be read or made. It usually returns at
/// once.
pub async fn wait_until_loaded(
    approvals: &Approvals,
    servers: impl Iterator<Item = ApprovalTarget<'_>>,
) {
    let waits = servers
        .filter(|server| is_behind(*server) || server.approval.sync_lock.try_lock().is_err());
    let waits = waits.map(|server| async move {
        let work = async {
            let _lock = server.approval.sync_lock.lock().await;
            if is_behind(server) {
                server.approval.is_stale.store(false, Ordering::SeqCst);
                // An outage is reported elsewhere, and the pins at hand hold through it.
                let _ = sync(approvals, server).await;
            }
        };
        let _ = timeout(LOAD_TIMEOUT, work).await;
    });
    join_all(waits.map(Box::pin)).await;
}

fn is_behind(server: ApprovalTarget<'_>) -> bool {
    server.approval.is_stale.load(Ordering::SeqCst)
        || match server.approval.state() {
            PinState::Unknown => true,
            PinState::Unpinned => first_catalog(server).is_some(),
            PinState::Pinned | PinState::Lost => false,
        }
}

/// Remembers what has been read and announced of each server.
#[derive(Default)]
pub struct Monitor(HashMap<String, ServerMonitor>);

impl Monitor {
    /// Brings each server's pins up to date, and announces what is newly withheld. It forgets all other servers.
    pub async fn check(&mut self, approvals: &Approvals, servers: &[ApprovalTarget<'_>]) {
        self.0.retain(|name, _| servers.iter().any(|server| server.spec.name == *name));
        for &server in servers {
            let monitor = self.0.entry(server.spec.name.clone()).or_default();
            // What fails is tried again at the next check.
            let _ = monitor.check(approvals, server).await;
        }
    }
}

#[derive(Default)]
struct ServerMonitor {
    /// The time at which the pins were last read, and what was then known of a loss.
    read: Option<(Instant, Option<u64>)>,
    /// The pending changes that were last announced, and when.
    published: Option<(Arc<PendingChanges>, Instant)>,
    announced: HashSet<String>,
}

impl ServerMonitor {
    async fn check(
        &mut self,
        approvals: &Approvals,
        server: ApprovalTarget<'_>,
    ) -> Result<(), StoreError> {
        let lost_at = approvals.records.lost_at();
        let may_change = approvals.peers.is_cluster() || server.approval.state() == PinState::Lost;
        let is_due = |(at, knew): (Instant, _)| knew != lost_at || at.elapsed() > READ_INTERVAL;
        if may_change && self.read.is_none_or(is_due) {
            let _lock = server.approval.sync_lock.lock().await;
            sync(approvals, server).await?;
            self.read = Some((Instant::now(), lost_at));
        }
        wait_until_loaded(approvals, std::iter::once(server)).await;
        if matches!(server.approval.state(), PinState::Unknown | PinState::Unpinned) {
            return Ok(());
        }
        let pending = PendingChanges::local(server);
        let is_published = |(published, at): &(Arc<PendingChanges>, Instant)| {
            Arc::ptr_eq(published, &pending) && at.elapsed() < PENDING_TTL / 2
        };
        if self.published.as_ref().is_some_and(is_published) {
            return Ok(());
        }
        if let Some(node) = approvals.peers.local_id() {
            let key = pending::key(node, &server.spec.name);
            approvals.records.put(pending::TABLE, &key, &*pending, Some(PENDING_TTL)).await?;
        }
        self.announce(approvals, server, &pending).await?;
        self.published = Some((pending, Instant::now()));
        Ok(())
    }

    /// Logs and audits each withheld change once, on whichever node sees it first.
    async fn announce(
        &mut self,
        approvals: &Approvals,
        server: ApprovalTarget<'_>,
        pending: &PendingChanges,
    ) -> Result<(), StoreError> {
        let (name, loaded) = (&server.spec.name, server.approval.loaded.load_full());
        let mut current = HashSet::new();
        for definition in &pending.withheld {
            let approved = loaded.pins.versions(definition.tool.as_deref()).last();
            let key = format!("{}/{}/{name}", definition.digest, approved.map_or(0, |it| it.at));
            let ttl = Some(ANNOUNCEMENT_TTL);
            if !self.announced.contains(&key)
                && approvals.records.swap(ANNOUNCED_TABLE, &key, None, Some(&true), ttl).await?
            {
                let tool = definition.tool.as_deref().map(diff::visible);
                let tool = tool.as_deref().map(greenroom_telemetry::excerpt);
                let change = loaded.reason(definition);
                tracing::warn!(server = name, tool, change, "withheld until it is approved");
                let entry = serde_json::json!({"server": name, "tool": tool, "change": change, "digest": definition.digest});

                approvals.telemetry.audit("withheld", &entry);
            }
            current.insert(key);
        }
        if current != self.announced {
            approvals.notify(server.backend.name());
        }
        self.announced = current;
        Ok(())
    }
}
