//! Shows an admin what is withheld, and approves it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom_api::{Change, Review};
use greenroom_cluster::Topic;
use greenroom_protocol::Json;
use greenroom_storage::StoreError;
use serde::{Deserialize, Serialize};

use super::pending::PendingChanges;
use super::pins::{self, Definition};
use super::reconcile::{self, StoredPins};
use super::{ApprovalTarget, Approvals, LoadedPins, PinState, canonical, diff};

const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

fn digest(server: ApprovalTarget<'_>, definitions: &[Definition]) -> String {
    let digests: Vec<_> = definitions.iter().map(|definition| &definition.digest).collect();
    canonical::sha256(Json::of(&(&server.spec.name, digests)).text())
}

async fn describe(
    loaded: Arc<LoadedPins>,
    definitions: Vec<Definition>,
    digest: String,
) -> Result<Review, StoreError> {
    let compare = move || {
        let deadline = Instant::now() + DIFF_TIMEOUT;
        let changes = definitions.iter().map(|definition| {
            let approved = loaded.pins.versions(definition.tool.as_deref()).last();
            Change {
                tool: definition.tool.as_deref().map(diff::visible),
                change: loaded.reason(definition).into(),
                lines: diff::lines(approved.map(|it| &it.json[..]), &definition.json, deadline),
            }
        });
        Review { state: loaded.state.name().into(), digest, changes: changes.collect() }
    };
    Ok(tokio::task::spawn_blocking(compare).await.map_err(std::io::Error::other)?)
}

/// Returns what any node withholds of a server.
pub async fn review(
    approvals: &Approvals,
    server: ApprovalTarget<'_>,
) -> Result<Review, StoreError> {
    let sync_lock = server.approval.sync_lock.lock().await;
    reconcile::sync(approvals, server).await?;
    let definitions = PendingChanges::cluster_wide(approvals, server).await?.withheld;
    let (loaded, digest) = (server.approval.loaded.load_full(), digest(server, &definitions));
    drop(sync_lock);
    describe(loaded, definitions, digest).await
}

/// Approves what is withheld, and returns it. It returns None if that is not what the digest
/// `shown` stands for, or if another admin was quicker.
pub async fn approve(
    approvals: &Approvals,
    server: ApprovalTarget<'_>,
    shown: Option<&str>,
) -> Result<Option<Review>, StoreError> {
    let (records, spec) = (&approvals.records, &server.spec);
    let sync_lock = server.approval.sync_lock.lock().await;
    let found = reconcile::sync(approvals, server).await?;
    let PendingChanges { withheld, in_use } =
        PendingChanges::cluster_wide(approvals, server).await?;
    let (before, digest) = (server.approval.loaded.load_full(), digest(server, &withheld));
    if shown.is_some_and(|shown| shown != digest) {
        return Ok(None);
    }
    if !withheld.is_empty() {
        let mut pins = before.pins.clone();
        pins.approve(&withheld, &in_use, spec.personal || !spec.forward_headers().is_empty());
        let (table, name, new) = (pins::TABLE, &spec.name, Json::of(&pins));
        let is_written = match found {
            StoredPins::Nothing => records.swap(table, name, None, Some(&new), None).await?,
            StoredPins::Record(old) => {
                records.swap(table, name, Some(&old), Some(&new), None).await?
            }
            StoredPins::Unreadable => records.put(table, name, &new, None).await.map(|()| true)?,
        };
        if !is_written {
            return Ok(None);
        }
        records.flush().await?;
        reconcile::apply(approvals, server, LoadedPins { state: PinState::Pinned, pins }).await;
        drop(sync_lock);
        approvals.peers.publish_acked(&Approved(name.clone())).await;
    }
    describe(before, withheld, digest).await.map(Some)
}

/// Tells the other nodes that an admin has approved this server's changes.
#[derive(Serialize, Deserialize)]
pub struct Approved(pub String);

impl Topic for Approved {
    const NAME: &str = "approved";
}
