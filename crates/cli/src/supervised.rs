//! Runs servers as the gateway would, for a command that leaves nothing behind.
//!
//! The store is a throw-away one. A supervisor ends only the processes that bear its own store's
//! mark, so those of a running gateway are safe.

use std::error::Error;

use actix::{Actor, Addr};
use greenroom_actors::{Apply, Backend, HostHooks, Shutdown, Supervisor};
use greenroom_protocol::sandbox::Protected;
use greenroom_protocol::spec::ServerSpec;
use greenroom_storage::Store;
use tempfile::TempDir;

use super::signals::Signals;

/// A supervisor with its servers and a temporary store.
pub struct Supervised {
    /// The servers are sorted by name.
    pub backends: Vec<Backend>,
    supervisor: Addr<Supervisor>,
    /// The command must catch signals and shut the servers down. They have process groups of their
    /// own, so a terminal's signals do not reach them.
    pub signals: Signals,
    _store: (Store, TempDir),
}

impl Supervised {
    /// Prepares the servers, which are kept from the `protected` paths. None starts until it is asked for.
    pub async fn start(
        specs: Vec<ServerSpec>,
        protected: Vec<Protected>,
    ) -> Result<Self, Box<dyn Error>> {
        let signals = Signals::catch()?;
        let folder = tempfile::Builder::new().prefix("greenroom-").tempdir()?;
        let store = Store::open(folder.path())?;
        let supervisor = Supervisor::new(&store, protected, HostHooks::default())?.start();
        let on_request = specs.into_iter().map(|spec| ServerSpec { lazy: true, ..spec });
        let applied = supervisor.send(Apply(on_request.collect())).await?;
        let backends = applied.backends.into_iter().map(|(_, backend)| backend).collect();
        Ok(Self { backends, supervisor, signals, _store: (store, folder) })
    }

    /// Stops every server, and removes the store.
    pub async fn shut_down(self) -> Result<(), Box<dyn Error>> {
        Ok(self.supervisor.send(Shutdown).await?)
    }
}
