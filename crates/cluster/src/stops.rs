//! Remembers which servers the operator has stopped, so that they stay stopped across restarts.
//!
//! Each node keeps its own state in its data directory. A command for all nodes is also kept in the
//! shared records, where a node that is new or was away finds it. A stop goes by the server's name,
//! so it outlasts a change to the entry, and its removal and return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use greenroom_actors::{Backend, Operation, Placement, PlacementResolver, State};
use greenroom_storage::{Records, Store, StoreError, Table};
use greenroom_util::clock::unix_millis;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Cluster, LocalNode};

const TABLE: &str = "stops";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A stop or a start that is meant for every node.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Command {
    stopped: bool,
    /// A number that is higher for a later command about the same server.
    serial: u64,
}

/// What this node knows of one server.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Entry {
    stopped: bool,
    /// The last command for all nodes that this one has applied. A later one for it alone may differ.
    #[serde(rename = "obeyed")]
    applied: Option<Command>,
}

struct KnownStops {
    servers: BTreeMap<String, Entry>,
    /// False until the shared commands have been read, or could not be.
    is_complete: bool,
}

/// The operator's stops, as this node knows them.
pub struct Stops {
    known: watch::Sender<KnownStops>,
    own: Table,
    shared: Records,
}

impl Stops {
    /// Reads this node's stops. No server starts before [`Self::follow`] has added the shared ones.
    pub fn open(store: &Store, shared: Records) -> Result<Self, StoreError> {
        let own = store.table(TABLE);
        let named =
            |(name, entry): (Vec<u8>, Entry)| (String::from_utf8_lossy(&name).into(), entry);
        let servers = own.scan(&[]).map(|found| found.map(named)).collect::<Result<_, _>>()?;
        Ok(Self {
            known: watch::Sender::new(KnownStops { servers, is_complete: false }),
            own,
            shared,
        })
    }

    /// Wraps the placement of instances, so that none of a stopped server starts even briefly.
    pub fn gate(&self, placement: Option<PlacementResolver>) -> PlacementResolver {
        let (known, placement) = (self.known.subscribe(), Arc::new(placement));
        Box::new(move |spec, scope| {
            let (mut known, placement) = (known.clone(), placement.clone());
            let placed = async move {
                let may_run = |it: &KnownStops| it.is_complete && !it.entry(&spec.name).stopped;
                drop(known.wait_for(may_run).await);
                match &*placement {
                    Some(placement) => placement(spec, scope).await,
                    None => Placement::anywhere(),
                }
            };
            placed.boxed_local()
        })
    }

    /// Stops those of the backends that the operator has stopped.
    pub async fn enforce(&self, backends: impl Iterator<Item = &Backend>) {
        let stopped = backends.filter(|backend| self.entry(backend.name()).stopped);
        join_all(stopped.map(|backend| backend.operate(Operation::Stop))).await;
    }

    /// Returns the serial for a new command to all nodes. It rises even if the clock has been set back.
    pub fn next_serial(&self, server: &str) -> u64 {
        self.entry(server).applied.map_or(0, |command| command.serial + 1).max(unix_millis())
    }

    /// Records a command before it is carried out. One with a `serial` is for all nodes.
    pub async fn record(&self, server: &str, stopped: bool, serial: Option<u64>) {
        let command = serial.map(|serial| Command { stopped, serial });
        self.set(server, Entry { stopped, applied: command.or(self.entry(server).applied) });
        if let Some(command) = command {
            // After an outage, the next sync writes it.
            let _ = self.publish(server, command).await;
        }
        // A failed write waits in memory, and the store reports it and tries again.
        let own = self.own.clone();
        let _ = tokio::task::spawn_blocking(move || own.flush()).await;
    }

    fn entry(&self, server: &str) -> Entry {
        self.known.borrow().entry(server)
    }

    fn set(&self, server: &str, entry: Entry) {
        self.known.send_modify(|known| {
            known.servers.insert(server.into(), entry);
            if let Err(error) = self.own.put(server, &entry) {
                tracing::error!(server, "its stop or start could not be saved: {error}");
            }
        });
    }

    /// Writes a command to the shared records, unless they have a later one.
    async fn publish(&self, server: &str, command: Command) -> Result<(), StoreError> {
        let found = self.shared.get::<Command>(TABLE, server).await?;
        if found.is_none_or(|found| found.serial < command.serial) {
            self.shared.swap(TABLE, server, found.as_ref(), Some(&command), None).await?;
        }
        Ok(())
    }

    /// Applies the shared commands that this node has missed, and writes back any that Redis has lost.
    async fn sync(&self, backend: impl Fn(&str) -> Option<Backend>) -> Result<(), StoreError> {
        for (server, command) in self.shared.scan::<Command>(TABLE).await? {
            if self.entry(&server).applied.is_some_and(|applied| applied.serial >= command.serial) {
                continue;
            }
            self.set(&server, Entry { stopped: command.stopped, applied: Some(command) });
            let differs = |it: &Backend| (it.status().state == State::Stopped) != command.stopped;
            if let Some(backend) = backend(&server).filter(differs) {
                let operation = if command.stopped { Operation::Stop } else { Operation::Start };
                actix::spawn(async move { backend.operate(operation).await });
            }
        }
        let own = self.known.borrow().servers.clone();
        for (server, command) in own.iter().filter_map(|(server, it)| Some((server, it.applied?))) {
            self.publish(server, command).await?;
        }
        Ok(())
    }
}

impl KnownStops {
    fn entry(&self, server: &str) -> Entry {
        self.servers.get(server).copied().unwrap_or_default()
    }
}

impl Stops {
    /// Applies the stops and lets the other servers start. In a cluster, it then catches up after each outage.
    pub async fn follow(
        &'static self,
        local: &'static LocalNode,
        cluster: Option<&'static Cluster>,
    ) {
        let sync = move || self.sync(move |name| local.backend(name));
        if let Some(cluster) = cluster {
            let mut connection_state = cluster.connection_state();
            let mut is_current = sync().await.is_ok();
            actix::spawn(async move {
                loop {
                    tokio::select! {
                        Ok(()) = connection_state.changed() => {}
                        () = tokio::time::sleep(RETRY_PAUSE), if !is_current => {}
                        else => return,
                    }
                    is_current = sync().await.is_ok();
                }
            });
        }
        self.enforce(local.backends.load_full().iter()).await;
        self.known.send_modify(|known| known.is_complete = true);
    }
}
