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
use tokio::time::{sleep, timeout};

use super::pins::{self, Pins};
use super::survey::{self, Survey};
use super::{Gate, Standing, State, canonical, difference};
use crate::service::McpService;
use crate::{Server, notices};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// News of an approval can be lost, and so can Redis's state.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// How long a request waits for the store.
const PATIENCE: Duration = Duration::from_secs(3);
const SURVEY_LIFE: Duration = Duration::from_secs(600);
/// The changes that have their audit entry.
const ANNOUNCED: &str = "withheld";
const ANNOUNCEMENT_LIFE: Duration = Duration::from_secs(400 * 86_400);

/// What the store holds for a server.
pub enum Found {
    Nothing,
    Record(Json),
    Unreadable,
}

/// Says that the server has had pins. It is a file, so that it outlasts the database and Redis.
fn mark(gateway: &McpService, server: &Server) -> PathBuf {
    gateway.store.pinned().join(canonical::sha256(&server.spec.name))
}

fn leave_mark(gateway: &McpService, server: &Server) -> io::Result<()> {
    let (path, _as_owner) = (mark(gateway, server), gateway.store.as_owner());
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create(path)?.sync_all()
}

fn redis_began(gateway: &McpService) -> Option<u64> {
    gateway.cluster?.redis.began()
}

fn first_catalog(server: &Server) -> Option<Arc<Catalog>> {
    server.backend.catalogs().into_iter().find(|catalog| pins::real_tools(catalog).is_some())
}

/// Takes in what the store holds. The caller has the gate's turn.
async fn load(gateway: &McpService, server: &Server, gate: &Gate) -> Result<Found, StoreError> {
    let (records, name) = (&gateway.records, &server.spec.name);
    let found = match records.get::<Json>(pins::SHELF, name).await {
        Ok(record) => record.map_or(Found::Nothing, Found::Record),
        Err(outage @ StoreError::Outage(_)) => return Err(outage),
        Err(_) => Found::Unreadable,
    };
    // A node that knew nothing of a loss may have taken the next catalog for the first.
    let is_sound = |pins: &Pins| {
        records.lost_at().is_none()
            || pins.first_in.is_none()
            || pins.first_in != redis_began(gateway)
    };
    let pins = match &found {
        Found::Record(record) => record.decode().filter(is_sound),
        Found::Nothing | Found::Unreadable => None,
    };
    let is_new = || {
        matches!(gate.state(), State::Unknown | State::Unpinned)
            && records.lost_at().is_none()
            && matches!(mark(gateway, server).try_exists(), Ok(false))
    };
    let state = match (&pins, &found) {
        (Some(_), _) => State::Pinned,
        (None, Found::Nothing) if is_new() => State::Unpinned,
        (None, _) => State::Lost,
    };
    adopt(gateway, server, gate, Standing { state, pins: pins.unwrap_or_default() });
    Ok(found)
}

pub(super) fn adopt(gateway: &McpService, server: &Server, gate: &Gate, standing: Standing) {
    let (state, name) = (standing.state, &server.spec.name);
    if !gate.replace(standing) || state == State::Unpinned {
        return;
    }
    if state == State::Lost {
        tracing::error!(server = name, "its pins are lost, so all its tools await approval");
    } else if let Err(error) = leave_mark(gateway, server) {
        tracing::warn!(server = name, "cannot note that it has pins: {error}");
    }
    notices::announce_tools(gateway, server.backend.name());
}

/// Takes in what the store holds, after pinning the first catalog if that is due. The caller has the
/// gate's turn.
pub async fn catch_up(
    gateway: &McpService,
    server: &Server,
    gate: &Gate,
) -> Result<Found, StoreError> {
    if let Some(cluster) = gateway.cluster.filter(|_| gate.state() != State::Pinned) {
        // A loss must be known before a missing record is judged.
        cluster.redis.review().await?;
    }
    let found = load(gateway, server, gate).await?;
    let Some(catalog) = first_catalog(server).filter(|_| gate.state() == State::Unpinned) else {
        return Ok(found);
    };
    let pins = Pins::first(&catalog, redis_began(gateway));
    gateway.records.swap(pins::SHELF, &server.spec.name, None, Some(&pins), None).await?;
    gateway.records.flush().await?;
    load(gateway, server, gate).await
}

/// Returns at once, unless a server's pins are about to be read or made.
pub async fn settle(gateway: &McpService, servers: &[Server]) {
    let gated = servers.iter().filter_map(|server| Some((server, server.gate.as_deref()?)));
    let waits =
        gated.filter(|(server, gate)| is_behind(server, gate) || gate.turn.try_lock().is_err());
    let waits = waits.map(|(server, gate)| async move {
        let work = async {
            let _turn = gate.turn.lock().await;
            if is_behind(server, gate) {
                gate.is_stale.store(false, Ordering::SeqCst);
                // An outage is reported elsewhere, and the pins at hand hold through it.
                let _ = catch_up(gateway, server, gate).await;
            }
        };
        let _ = timeout(PATIENCE, work).await;
    });
    join_all(waits.map(Box::pin)).await;
}

fn is_behind(server: &Server, gate: &Gate) -> bool {
    gate.is_stale.load(Ordering::SeqCst)
        || match gate.state() {
            State::Unknown => true,
            State::Unpinned => first_catalog(server).is_some(),
            State::Pinned | State::Lost => false,
        }
}

/// Another node has approved something.
pub fn hear(gateway: &McpService, server: &str) {
    if let Some(gate) = gateway.table.load().server(server).and_then(|it| it.gate.as_ref()) {
        gate.is_stale.store(true, Ordering::SeqCst);
    }
}

/// Loads the pins, and looks after them for good.
pub async fn start(gateway: &'static McpService) {
    settle(gateway, &gateway.table.load_full().servers).await;
    actix::spawn(async move {
        let mut watches = HashMap::<String, Watch>::new();
        loop {
            sleep(LOOK_INTERVAL).await;
            let live = gateway.table.load_full();
            watches.retain(|name, _| live.server(name).is_some_and(|it| it.gate.is_some()));
            for server in live.servers.iter() {
                let Some(gate) = &server.gate else { continue };
                let watch = watches.entry(server.spec.name.clone()).or_default();
                // What fails is tried again at the next look.
                let _ = watch.look(gateway, server, gate).await;
            }
        }
    });
}

#[derive(Default)]
struct Watch {
    /// When the pins were last read, and what was then known of a loss.
    read: Option<(Instant, Option<u64>)>,
    /// The last survey that was acted on, and when.
    told: Option<(Arc<Survey>, Instant)>,
    announced: HashSet<String>,
}

impl Watch {
    async fn look(
        &mut self,
        gateway: &McpService,
        server: &Server,
        gate: &Gate,
    ) -> Result<(), StoreError> {
        let lost_at = gateway.records.lost_at();
        let may_change = gateway.cluster.is_some() || gate.state() == State::Lost;
        let is_due = |(at, knew): (Instant, _)| knew != lost_at || at.elapsed() > READ_INTERVAL;
        if may_change && self.read.is_none_or(is_due) {
            let _turn = gate.turn.lock().await;
            catch_up(gateway, server, gate).await?;
            self.read = Some((Instant::now(), lost_at));
        }
        settle(gateway, std::slice::from_ref(server)).await;
        if matches!(gate.state(), State::Unknown | State::Unpinned) {
            return Ok(());
        }
        let survey = Survey::here(server, gate);
        let is_told = |(told, at): &(Arc<Survey>, Instant)| {
            Arc::ptr_eq(told, &survey) && at.elapsed() < SURVEY_LIFE / 2
        };
        if self.told.as_ref().is_some_and(is_told) {
            return Ok(());
        }
        if let Some(cluster) = gateway.cluster {
            let key = survey::key(&cluster.id, &server.spec.name);
            gateway.records.put(survey::SHELF, &key, &*survey, Some(SURVEY_LIFE)).await?;
        }
        self.announce(gateway, server, gate, &survey).await?;
        self.told = Some((survey, Instant::now()));
        Ok(())
    }

    /// Each change gets one audit entry, from whichever node sees it first.
    async fn announce(
        &mut self,
        gateway: &McpService,
        server: &Server,
        gate: &Gate,
        survey: &Survey,
    ) -> Result<(), StoreError> {
        let (name, standing) = (&server.spec.name, gate.standing.load_full());
        let mut current = HashSet::new();
        for offer in &survey.withheld {
            let approved = standing.pins.versions(offer.tool.as_deref()).last();
            let key = format!("{}/{}/{name}", offer.digest, approved.map_or(0, |it| it.at));
            let life = Some(ANNOUNCEMENT_LIFE);
            if !self.announced.contains(&key)
                && gateway.records.swap(ANNOUNCED, &key, None, Some(&true), life).await?
            {
                let tool = offer.tool.as_deref().map(difference::visible);
                let tool = tool.as_deref().map(greenroom_telemetry::excerpt);
                let change = standing.reason(offer);
                tracing::warn!(server = name, tool, change, "withheld until it is approved");
                let entry = serde_json::json!({"server": name, "tool": tool, "change": change, "digest": offer.digest});

                gateway.telemetry.audit("withheld", &entry);
            }
            current.insert(key);
        }
        if current != self.announced {
            notices::announce_tools(gateway, server.backend.name());
        }
        self.announced = current;
        Ok(())
    }
}
