//! Shows an admin what is withheld, and approves it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom_cluster::Topic;
use greenroom_protocol::Json;
use greenroom_storage::StoreError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::pins::{self, Offer};
use super::survey::Survey;
use super::upkeep::{self, Found};
use super::{Gate, Standing, State, canonical, difference};
use crate::Server;
use crate::service::McpService;

const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, ToSchema)]
pub struct Review {
    state: State,
    /// Stands for exactly these changes.
    pub digest: String,
    pub changes: Vec<Change>,
}

/// Invisible characters are spelt out, as in `\u{200b}`.
#[derive(Serialize, ToSchema)]
pub struct Change {
    /// The server's own name for it. Null for the server's instructions.
    pub tool: Option<String>,
    /// `new`, `changed`, or `unverified` when the pins are lost.
    change: &'static str,
    /// Each starts with `+`, `-` or a space, or is `…` for unchanged lines that are left out.
    lines: Vec<String>,
}

impl Standing {
    pub(super) fn reason(&self, offer: &Offer) -> &'static str {
        match self.pins.versions(offer.tool.as_deref()) {
            _ if self.state == State::Lost => "unverified",
            [] => "new",
            _ => "changed",
        }
    }
}

fn digest(server: &Server, offers: &[Offer]) -> String {
    let digests: Vec<_> = offers.iter().map(|offer| &offer.digest).collect();
    canonical::sha256(Json::of(&(&server.spec.name, digests)).text())
}

async fn describe(
    standing: Arc<Standing>,
    offers: Vec<Offer>,
    digest: String,
) -> Result<Review, StoreError> {
    let compare = move || {
        let deadline = Instant::now() + DIFF_TIMEOUT;
        let changes = offers.iter().map(|offer| {
            let approved = standing.pins.versions(offer.tool.as_deref()).last();
            Change {
                tool: offer.tool.as_deref().map(difference::visible),
                change: standing.reason(offer),
                lines: difference::lines(approved.map(|it| &it.json[..]), &offer.json, deadline),
            }
        });
        Review { state: standing.state, digest, changes: changes.collect() }
    };
    Ok(tokio::task::spawn_blocking(compare).await.map_err(std::io::Error::other)?)
}

pub async fn review(
    gateway: &McpService,
    server: &Server,
    gate: &Gate,
) -> Result<Review, StoreError> {
    let turn = gate.turn.lock().await;
    upkeep::catch_up(gateway, server, gate).await?;
    let offers = Survey::everywhere(gateway, server, gate).await?.withheld;
    let (standing, digest) = (gate.standing.load_full(), digest(server, &offers));
    drop(turn);
    describe(standing, offers, digest).await
}

/// Gives what was approved. None if that would not have been what `shown` stands for, or another
/// admin was quicker.
pub async fn approve(
    gateway: &McpService,
    server: &Server,
    gate: &Gate,
    shown: Option<&str>,
) -> Result<Option<Review>, StoreError> {
    let (records, spec) = (&gateway.records, &server.spec);
    let turn = gate.turn.lock().await;
    let found = upkeep::catch_up(gateway, server, gate).await?;
    let Survey { withheld, in_use } = Survey::everywhere(gateway, server, gate).await?;
    let (before, digest) = (gate.standing.load_full(), digest(server, &withheld));
    if shown.is_some_and(|shown| shown != digest) {
        return Ok(None);
    }
    if !withheld.is_empty() {
        let mut pins = before.pins.clone();
        pins.approve(&withheld, &in_use, spec.personal || !spec.forward_headers().is_empty());
        let (shelf, name, new) = (pins::SHELF, &spec.name, Json::of(&pins));
        let is_written = match found {
            Found::Nothing => records.swap(shelf, name, None, Some(&new), None).await?,
            Found::Record(old) => records.swap(shelf, name, Some(&old), Some(&new), None).await?,
            Found::Unreadable => records.put(shelf, name, &new, None).await.map(|()| true)?,
        };
        if !is_written {
            return Ok(None);
        }
        records.flush().await?;
        upkeep::adopt(gateway, server, gate, Standing { state: State::Pinned, pins });
        drop(turn);
        if let Some(cluster) = gateway.cluster {
            cluster.publish_acked(&Approved(name.clone())).await;
        }
    }
    describe(before, withheld, digest).await.map(Some)
}

/// Tells the other nodes that an admin has approved this server's changes.
#[derive(Serialize, Deserialize)]
pub struct Approved(pub String);

impl Topic for Approved {
    const NAME: &str = "approved";
}
