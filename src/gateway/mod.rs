//! The running gateway: what every request can reach, from start to shutdown.

mod crowd;
mod door;
mod drain;
mod listener;
mod piped;
mod reload;
mod server;
mod systemd;
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use actix::{Actor, Addr};
use actix_web::HttpRequest;
use actix_web::http::header::{HOST, HeaderName};
use arc_swap::ArcSwap;
use greenroom_actors::{Applied, Apply, Notices, People, Supervisor, Surroundings};
use greenroom_storage::{Claims, Counters, Day, EndedSessions, Records, Store, StoreError};
use tokio_util::sync::CancellationToken;

use self::door::Door;
pub use self::drain::{Drain, Full, Ticket};
pub use self::piped::serve_stream;
pub use self::reload::Reloaded;
pub use self::server::run;
use crate::access::{Access, Sealer};
use crate::cli::ServeArgs;
use crate::cluster::Cluster;
use crate::config::{self, Config, KeyDigest};
use crate::llm::{self, Provider};
use crate::mcp::{Clients, Server};
use crate::oauth::{Keyring, Vault};
use crate::telemetry::Telemetry;
use crate::tunnel::{Guest, Sockets};
use crate::{clock, mcp};

const SAVE_INTERVAL: Duration = Duration::from_millis(500);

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
}

/// One config, and everything that follows from it. A reload replaces it as a whole.
pub struct Live {
    pub config: Config,
    /// Sorted by name.
    pub servers: Vec<Server>,
    /// Sorted by name.
    pub providers: Vec<Arc<Provider>>,
    pub access: Access,
    /// The headers that any server's `forwardHeaders` names.
    pub forwarded: Vec<HeaderName>,
    /// Whether any server has `oauth`.
    pub has_oauth: bool,
    /// See [`crate::oauth::terms`].
    pub login_terms: String,
    /// The files of the config that had something in them.
    filled: Vec<PathBuf>,
    superseded: CancellationToken,
}

impl Live {
    fn new(
        config: Config,
        applied: &Applied,
        admin_key: KeyDigest,
        store: &Store,
        earlier: Option<&Self>,
    ) -> Self {
        let providers =
            llm::providers(&config.llm.providers, earlier.map_or(&[], |it| &it.providers));
        let servers = applied.backends.iter().cloned().map(|(spec, backend)| {
            let kept = earlier.and_then(|it| it.server(&spec.name)?.gate.clone());
            Server { gate: spec.approval.then(|| kept.unwrap_or_default()), spec, backend }
        });
        let servers: Vec<Server> = servers.collect();
        let names = servers.iter().flat_map(|server| server.spec.forward_headers());
        let mut forwarded: Vec<HeaderName> = names.filter_map(|name| name.parse().ok()).collect();
        forwarded.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        forwarded.dedup();
        let access = Access::new(&config, &servers, admin_key, store, earlier.map(|it| &it.access));
        let filled = config
            .files
            .iter()
            .filter(|file| file.metadata().is_ok_and(|it| it.len() > 0))
            .cloned()
            .collect();
        Self {
            filled,
            login_terms: crate::oauth::terms(&config),
            has_oauth: servers.iter().any(|server| server.spec.oauth.is_some()),
            config,
            servers,
            providers,
            access,
            forwarded,
            superseded: CancellationToken::new(),
        }
    }

    /// Where the client of this request finds the gateway, with no slash at the end.
    pub fn base_url(&self, request: &HttpRequest) -> String {
        if Guest::of(request).is_some() {
            let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
            return format!("http://{}", host.unwrap_or_default());
        }
        let reached = || {
            let seen = request.connection_info();
            // Without TLS of our own, a proxy in front may have ended it and says so in a header.
            let scheme = if self.config.tls.is_some() { "https" } else { seen.scheme() };
            format!("{scheme}://{}", seen.host())
        };
        self.config
            .public_url
            .as_ref()
            .map_or_else(reached, |url| url.as_str().trim_end_matches('/').into())
    }

    pub fn provider(&self, name: &str) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.spec.name == name)
    }

    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers.iter().find(|server| server.spec.name == name)
    }
}

/// The data directory's own secret comes last, so that a `secretKey` that is added ends no session.
fn secrets(config: &Config, stored: &[String]) -> Vec<String> {
    [&config.secret_keys[..], stored].concat()
}

pub fn stored_secret(store: &Store) -> Result<String, StoreError> {
    store.secret("seal", || hex::encode(clock::random::<32>()))
}

impl Gateway {
    /// Starts the servers, and waits for none of them. The gateway lives as long as the process.
    async fn start(
        mut args: ServeArgs,
        config: Config,
        store: Store,
        address: SocketAddr,
    ) -> Result<&'static Self, StoreError> {
        let admin_key = config::digest(&store.admin_key(config::generate_key)?);
        let stored_secrets = vec![stored_secret(&store)?];
        let sealer = Sealer::new(&secrets(&config, &stored_secrets));
        let cluster = config
            .redis
            .as_ref()
            .map(|redis| Cluster::new(redis, &config.secret_keys, address.port()));
        let claims = Claims::open(&store)?;
        let records = Records::open(&store, cluster.map(|it| &it.redis))?;
        let keyring = Keyring::new(Vault::open(&store, records.clone(), &config.secret_keys)?);
        let counters = match cluster {
            Some(cluster) => {
                cluster.recall_state(&store)?;
                Counters::shared(&store, cluster.redis.clone(), &cluster.id, cluster.on_outage)?
            }
            None => Counters::open(&store, clock::now())?,
        };
        let ended_sessions = EndedSessions::open(&store, clock::now())?;

        // Until the gateway exists there is no client to tell anything.
        let started = Arc::new(OnceLock::<&'static Self>::new());
        let listener = started.clone();
        let notices: Notices = Arc::new(move |server, scope, notice| {
            if let Some(gateway) = listener.get() {
                mcp::deliver(gateway, server, scope, notice);
            }
        });
        let sharer = started.clone();
        let share = Box::new(move |server: &str| {
            if let Some((cluster, gateway)) = cluster.zip(sharer.get()) {
                cluster.share_catalog(gateway, server.into());
            }
        });
        let asker = started.clone();
        let people: People =
            Box::new(move |id| Some(asker.get()?.live.load().access.principal(id)?.person.clone()));
        let around = Surroundings {
            notices: Some(notices),
            placement: cluster.map(Cluster::placement),
            people: Some(people),
            bearers: Some(keyring.clone().bearers()),
            catalog_saved: Some(share),
        };
        let supervisor = Supervisor::new(&store, around)?.start();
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
        }));
        let gateway = *started.get_or_init(|| gateway);
        Telemetry::start(gateway)?;
        if let Some(cluster) = cluster {
            cluster.join(gateway).await;
            crate::admin::adopt_stops(gateway).await;
        }
        crate::oauth::start(gateway).await;
        crate::approval::start(gateway).await;
        Ok(gateway)
    }

    pub fn of(request: &HttpRequest) -> &'static Self {
        request.app_data::<&'static Self>().expect("the app is built with its gateway")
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

    fn save(&self) -> Result<(), StoreError> {
        // A store that is too far behind to take the counts needs its flush all the more.
        let counted = self.counters.save();
        self.store.flush().and(counted)
    }

    /// Blocks its thread for good.
    fn keep_saving(&self) {
        let (mut pruned, mut began) = (None, Instant::now());
        loop {
            // A slow disk does not add to the wait.
            std::thread::sleep(SAVE_INTERVAL.saturating_sub(began.elapsed()));
            began = Instant::now();
            let today = Some(Day::of(clock::now()));
            let prune = if std::mem::replace(&mut pruned, today) == today {
                Ok(())
            } else {
                let now = clock::now();
                self.counters.prune(now).and(self.claims.prune(now)).and(self.records.prune())
            };
            self.telemetry.stored(self.save().and(prune).err().map(|error| error.to_string()));
        }
    }
}
