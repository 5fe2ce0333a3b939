//! Defines the service that the rest of the gateway uses, and its life from start to shutdown.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::LocalBoxFuture;
use greenroom_access::{
    Accounting, Admission, Authenticator, Directory, Principal, Quota, Sealer, SessionKeys,
};
use greenroom_actors::{Backend, Notices};
use greenroom_cluster::Cluster;
use greenroom_config::Config;
use greenroom_net::tunnel::Stream;
use greenroom_oauth_client::OAuthService;
use greenroom_protocol::spec::ServerSpec;
use greenroom_storage::{Claims, ClockReadings, EndedSessions, Records, Store, StoreError};
use greenroom_telemetry::Telemetry;
use greenroom_util::clock;

use crate::approval::{self, Review};
use crate::clients::Clients;
use crate::route::Server;
use crate::route_table::RouteTable;
use crate::search::Embedder;
use crate::tunnel::{Sockets, TunnelConnection};
use crate::{ended, nodes, notices};

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// Serves HTTP/1.1 on a stream from `greenroom attach --listen`, until either end hangs up. It must serve
/// [`routes`](crate::routes) and no others, and put the [`TunnelConnection`] into the connection's data.
pub type ConnectionServer = Box<
    dyn Fn(&'static McpService, Stream, TunnelConnection) -> LocalBoxFuture<'static, ()>
        + Send
        + Sync,
>;

/// What an [`McpService`] is made from.
pub struct Dependencies {
    /// The data directory, which has the ended sessions and the owners of tasks.
    pub store: &'static Store,
    /// Holds the approvals and the locations of tasks.
    pub records: Records,
    /// The cluster, or None for a single node.
    pub cluster: Option<&'static Cluster>,
    /// Identifies callers.
    pub authenticator: &'static Authenticator,
    /// Admits, charges and records calls.
    pub accounting: Accounting,
    /// Seals session ids and request states.
    pub session_keys: &'static SessionKeys,
    /// Makes the links by which users log in to servers.
    pub oauth: &'static OAuthService,
    /// Embeds tools and queries for tool search.
    pub embedder: Box<dyn Embedder>,
    /// Serves the connections that come through a tunnel.
    pub serve_connection: ConnectionServer,
}

/// The state of a new config, which [`McpService::commit`] puts in force.
pub struct Prepared(Arc<RouteTable>);

/// The state that a commit has replaced, for [`McpService::finish_reload`].
pub struct Replaced(Arc<RouteTable>);

/// Serves MCP clients and tunnels.
pub struct McpService {
    pub(crate) table: ArcSwap<RouteTable>,
    pub(crate) store: &'static Store,
    pub(crate) records: Records,
    pub(crate) cluster: Option<&'static Cluster>,
    pub(crate) authenticator: &'static Authenticator,
    pub(crate) admission: &'static Admission,
    pub(crate) quota: &'static Quota,
    pub(crate) telemetry: &'static Telemetry,
    pub(crate) sealer: &'static Sealer,
    pub(crate) oauth: &'static OAuthService,
    pub(crate) embedder: Box<dyn Embedder>,
    pub(crate) serve_connection: ConnectionServer,
    pub(crate) ended_sessions: EndedSessions,
    pub(crate) claims: Claims,
    pub(crate) clients: Clients,
    pub(crate) tunnels: Sockets,
}

impl McpService {
    /// Makes the service, with no servers yet, and registers its listeners and cluster handlers.
    pub fn new(dependencies: Dependencies) -> Result<&'static Self, StoreError> {
        let Dependencies { store, cluster, authenticator, oauth, .. } = dependencies;
        let Accounting { admission, quota, telemetry } = dependencies.accounting;
        let service: &'static Self = Box::leak(Box::new(Self {
            table: ArcSwap::from_pointee(RouteTable::empty(authenticator.directory().clone())),
            store,
            records: dependencies.records,
            cluster,
            authenticator,
            admission,
            quota,
            telemetry,
            sealer: &dependencies.session_keys.sealer,
            oauth,
            embedder: dependencies.embedder,
            serve_connection: dependencies.serve_connection,
            ended_sessions: EndedSessions::open(store)?,
            claims: Claims::open(store),
            clients: Clients::default(),
            tunnels: Sockets::default(),
        }));
        authenticator.on_group_changed(move |principal| service.handle_group_change(principal));
        oauth.on_login_completed(move |login| {
            notices::complete_elicitation(service, login.server, login.session, login.link_id);
        });
        if let Some(cluster) = cluster {
            cluster.subscribe(move |from, event| _ = nodes::hear(service, from, event));
            cluster
                .subscribe(move |_, approval::Approved(server)| approval::hear(service, &server));
            cluster
                .subscribe(move |_, ended::SessionEnded(ended)| ended::hear_ended(service, ended));
            cluster.serve(move |request, stream| nodes::run_chore(service, request, stream));
            cluster.replicate(service);
        }
        Ok(service)
    }

    /// Returns the function by which the supervisor reports what servers say outside any call.
    pub fn notices(&'static self) -> Notices {
        Arc::new(move |server, scope, notice| notices::deliver(self, server, scope, notice))
    }

    /// Makes the state of a new config, and changes nothing. `servers` are sorted by name.
    pub fn prepare(
        &self,
        config: &Config,
        directory: &Arc<Directory>,
        servers: &[(Arc<ServerSpec>, Backend)],
    ) -> Prepared {
        Prepared(RouteTable::new(config, directory.clone(), servers, &self.table.load()).into())
    }

    /// Reads what has been approved of a new config's servers. A reload awaits this before its commit,
    /// so that no tool is withheld for want of its pins. At a start, [`Self::start`] reads them.
    pub async fn load_approvals(&self, prepared: &Prepared) {
        approval::settle(self, &prepared.0.servers).await;
    }

    /// Puts a config in force. It must come before the authenticator's commit.
    pub fn commit(&self, prepared: Prepared) -> Replaced {
        Replaced(self.table.swap(prepared.0))
    }

    /// Releases the instances that a reload has taken from their users, and tells clients which of
    /// their lists it has changed. It must follow the authenticator's commit.
    pub fn finish_reload(&self, Replaced(old): Replaced) {
        let new = self.table.load_full();
        for server in new.servers.iter() {
            let (old, new) = (old.directory.clone(), new.directory.clone());
            let (name, personal) = (server.backend.name().clone(), server.spec.personal);
            server.backend.release(move |scope| {
                let Some(user) = scope.principal() else { return false };
                let attributes = |it: &Directory| Some(it.principal(user)?.attributes.clone());
                !new.may_use(user, &name) || (personal && attributes(&old) != attributes(&new))
            });
        }
        notices::announce_reload(self, &old, &new);
    }

    /// Loads the approvals and starts the background tasks. It must follow the first [`Self::commit`]
    /// and the node's joining its cluster, and come before the first request.
    ///
    /// If the store has lost records, it ends every session, since the store no longer says which
    /// had ended. A node of a cluster learns that from Redis.
    pub async fn start(&'static self) -> Result<(), StoreError> {
        approval::start(self).await;
        if self.store.has_accepted_loss() && self.cluster.is_none() {
            self.ended_sessions.end_opened_between(0, clock::now())?;
            self.store.flush()?;
        }
        actix::spawn(async {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                self.clients.sessions.sweep();
            }
        });
        if let Some(cluster) = self.cluster {
            actix::spawn(nodes::follow_cluster(self, cluster));
        }
        Ok(())
    }

    /// Removes the expired records of ended sessions, tasks and elicitations. It blocks its thread.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let sessions = self.ended_sessions.prune(readings);
        sessions.and(self.claims.prune(readings))
    }

    /// Returns the servers of the config in force, sorted by name.
    pub fn servers(&self) -> Arc<[Server]> {
        self.table.load().servers.clone()
    }

    /// Returns the server with this name.
    pub fn server(&self, name: &str) -> Option<Server> {
        self.table.load().server(name).cloned()
    }

    /// Waits briefly if the server's pins are about to be read or made, so that [`Server::withheld`] is current.
    pub async fn wait_for_approvals(&self, server: &Server) {
        approval::settle(self, std::slice::from_ref(server)).await;
    }

    /// Returns what any node withholds of a server, as a difference from what was approved.
    pub async fn review(&self, server: &Server) -> Result<Review, ApprovalError> {
        let state = server.gate.as_ref().ok_or(ApprovalError::NotRequired)?;
        Ok(approval::review(self, server, state).await?)
    }

    /// Approves what is withheld of a server, and returns it. With the digest of a review, it does
    /// so only if that is still what is withheld.
    pub async fn approve(
        &self,
        server: &Server,
        digest: Option<&str>,
    ) -> Result<Review, ApprovalError> {
        let state = server.gate.as_ref().ok_or(ApprovalError::NotRequired)?;
        approval::approve(self, server, state, digest).await?.ok_or(ApprovalError::Conflict)
    }

    /// Releases the instances of a user whom a newer token has put in another group, and tells their clients.
    fn handle_group_change(&self, principal: &Principal) {
        for server in self.table.load().servers.iter() {
            if server.spec.personal || !principal.policy.allows_server(&server.spec.name) {
                let id = principal.id().clone();
                server.backend.release(move |scope| scope.principal() == Some(&id));
            }
        }
        notices::announce_regrouping(self, principal.id());
    }

    /// Returns once a reload, or somebody's move to another group, has made `allowed` false.
    pub(crate) async fn until_denied(&self, allowed: impl Fn(&RouteTable) -> bool) {
        self.authenticator.until_denied(|_| allowed(&self.table.load())).await;
    }
}

/// Says why a server's changes could not be shown or approved.
#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    /// The server does not have `approval: required`.
    #[error("the server does not have `approval: required`")]
    NotRequired,
    /// Something else is withheld than the digest stands for, or another admin was quicker.
    #[error("something else is withheld now, and nothing was approved")]
    Conflict,
    /// The pins could not be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
}
