//! The running gateway: what every request can reach, from start to shutdown.

mod backlog;
mod crowd;
mod door;
mod drain;
mod listener;
mod live;
mod piped;
mod reload;
mod saving;
mod server;
mod stops;
mod systemd;
mod watch;

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use actix::{Actor, Addr};
use actix_web::HttpRequest;
use arc_swap::ArcSwap;
use greenroom_actors::{Apply, Notices, People, Supervisor, Surroundings};
use greenroom_storage::{Claims, Counters, EndedSessions, Records, Store, StoreError};

use self::door::Door;
pub use self::drain::{Drain, Full, Ticket};
pub use self::live::Live;
pub use self::piped::serve_stream;
pub use self::reload::{ReloadError, Reloaded};
pub use self::server::run;
use self::stops::Stops;
use crate::access::Sealer;
use crate::cli::ServeArgs;
use crate::clock;
use crate::cluster::Cluster;
use crate::config::{self, Config, KeyDigest};
use crate::mcp::{self, Clients};
use crate::oauth::{Keyring, Vault};
use crate::telemetry::{Denied, RequestId, Telemetry};
use crate::tunnel::Sockets;

pub struct Gateway {
    pub live: ArcSwap<Live>,
    pub address: SocketAddr,
    /// None for a single node.
    pub cluster: Option<&'static Cluster>,
    pub store: Store,
    pub counters: Counters,
    pub ended_sessions: EndedSessions,
    pub claims: Claims,
    pub records: Records,
    pub stops: Arc<Stops>,
    pub sealer: Sealer,
    pub keyring: Arc<Keyring>,
    pub clients: Clients,
    pub tunnels: Sockets,
    pub drain: Drain,
    pub telemetry: Telemetry,
    /// None for a single node, which has no other to take its requests.
    door: Option<Door>,
    supervisor: Addr<Supervisor>,
    admin_key: KeyDigest,
    /// The data directory's own, and those of the ones that were migrated into the cluster.
    stored_secrets: parking_lot::Mutex<Vec<String>>,
    args: ServeArgs,
    /// Held through a reload, so that one cannot overtake another.
    reloading: tokio::sync::Mutex<()>,
    /// True if the last reload failed for a transient cause, so that the watcher must try again.
    reload_is_pending: AtomicBool,
}

/// The data directory's own secret comes last, so that a `secretKey` that is added ends no session.
fn secrets(config: &Config, stored: &[String]) -> Vec<String> {
    [&config.secret_keys[..], stored].concat()
}

fn admin_key(store: &Store) -> Result<KeyDigest, StoreError> {
    config::offered_digest(&store.admin_key(config::generate_key)?).ok_or_else(|| {
        let cause = format!(
            "the key in admin.key needs {} characters or more; delete the file to get a new one",
            config::MIN_KEY_LENGTH
        );
        std::io::Error::other(cause).into()
    })
}

pub fn stored_secret(store: &Store) -> Result<String, StoreError> {
    store.secret("seal", || hex::encode(clock::random::<32>()))
}

/// What the backends may ask of the gateway. They start before it exists, and until `started` is set
/// there is no client to tell anything.
fn surroundings(
    started: &Arc<OnceLock<&'static Gateway>>,
    cluster: Option<&'static Cluster>,
    keyring: &Arc<Keyring>,
    stops: &Stops,
) -> Surroundings {
    let (listener, sharer, asker) = (started.clone(), started.clone(), started.clone());
    let notices: Notices = Arc::new(move |server, scope, notice| {
        if let Some(gateway) = listener.get() {
            mcp::deliver(gateway, server, scope, notice);
        }
    });
    let share = Box::new(move |server: &str| {
        if let Some((cluster, gateway)) = cluster.zip(sharer.get()) {
            cluster.share_catalog(gateway, server.into());
        }
    });
    let people: People =
        Box::new(move |id| Some(asker.get()?.live.load().access.principal(id)?.person.clone()));
    Surroundings {
        notices: Some(notices),
        placement: Some(stops.gate(cluster.map(Cluster::placement))),
        people: Some(people),
        bearers: Some(keyring.clone().bearers()),
        catalog_saved: Some(share),
    }
}

impl Gateway {
    /// Starts the servers, and waits for none of them. The gateway lives as long as the process.
    async fn start(
        mut args: ServeArgs,
        config: Config,
        store: Store,
        address: SocketAddr,
    ) -> Result<&'static Self, StoreError> {
        let admin_key = admin_key(&store)?;
        let stored_secrets = vec![stored_secret(&store)?];
        let sealer = Sealer::new(&secrets(&config, &stored_secrets));
        let cluster = config
            .redis
            .as_ref()
            .map(|redis| Cluster::new(redis, &config.secret_keys, address.port()));
        let claims = Claims::open(&store);
        let records = Records::open(&store, cluster.map(|it| &it.redis));
        let keyring = Keyring::new(Vault::open(&store, records.clone(), &config.secret_keys)?);
        let counters = match cluster {
            Some(cluster) => {
                cluster.recall_state(&store)?;
                Counters::shared(&store, cluster.redis.clone(), &cluster.id, cluster.on_outage)?
            }
            None => Counters::open(&store, clock::now())?,
        };
        let ended_sessions = EndedSessions::open(&store)?;

        let started = Arc::new(OnceLock::<&'static Self>::new());
        let stops = Stops::open(&store, records.clone())?;
        let around = surroundings(&started, cluster, &keyring, &stops);
        let supervisor = Supervisor::new(&store, config.protected(), around)?.start();
        let applied =
            supervisor.send(Apply(config.servers.clone())).await.map_err(std::io::Error::other)?;
        args.config.clone_from(&config.path);
        let gateway = Box::leak(Box::new(Self {
            live: ArcSwap::from_pointee(Live::new(config, &applied, admin_key, &store, None)),
            address,
            cluster,
            stored_secrets: stored_secrets.into(),
            store,
            counters,
            ended_sessions,
            claims,
            records,
            stops,
            sealer,
            keyring,
            clients: Clients::default(),
            tunnels: Sockets::default(),
            drain: Drain::default(),
            door: cluster.map(|_| Door::default()),
            telemetry: Telemetry::default(),
            supervisor,
            admin_key,
            args,
            reloading: Default::default(),
            reload_is_pending: AtomicBool::new(false),
        }));
        let gateway = *started.get_or_init(|| gateway);
        Telemetry::start(gateway)?;
        if let Some(cluster) = cluster {
            cluster.join(gateway).await;
        }
        stops::follow(gateway).await;
        crate::oauth::start(gateway).await;
        crate::approval::start(gateway).await;
        Ok(gateway)
    }

    pub fn of(request: &HttpRequest) -> &'static Self {
        request.app_data::<&'static Self>().expect("the app is built with its gateway")
    }

    /// Counts, logs and audits a request that was turned away before it became a call.
    pub fn note_refusal(
        &self,
        request: &HttpRequest,
        principal: Option<Arc<str>>,
        reason: &'static str,
        error: String,
    ) {
        let (id, path) = (RequestId::of(request), request.path());
        let denied = Denied { id, principal, path, reason, error };
        self.telemetry.denied(&self.live.load().config.telemetry, &denied);
    }

    /// Returns once a reload, or somebody's move to another group, has made `allowed` false.
    pub async fn until_denied(&self, allowed: impl Fn(&Live) -> bool) {
        loop {
            let live = self.live.load_full();
            let regrouping = live.access.regrouping();
            if !allowed(&live) {
                return;
            }
            let superseded = live.superseded.clone();
            drop(live);
            superseded.run_until_cancelled(regrouping).await;
        }
    }

    /// Opens from now on what these secrets of other data directories have sealed. Returns those
    /// that it had learned before and are not among them.
    pub fn learn_secrets(&self, mut learned: Vec<String>) -> Vec<String> {
        let mut stored = self.stored_secrets.lock();
        let missing = stored[1..].iter().filter(|it| !learned.contains(it)).cloned().collect();
        learned.retain(|secret| !stored[1..].contains(secret));
        stored.extend(learned);
        self.sealer.rekey(&secrets(&self.live.load().config, &stored));
        missing
    }
}
