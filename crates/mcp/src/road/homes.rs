//! Where each task is, in a cluster.
//!
//! A task on one node's own process or upstream session is served by that node, which alone has its
//! claim. One on an instance that is *common* to all nodes is served by any, and all get the claim.

use std::sync::Arc;
use std::time::Duration;

use greenroom_cluster::{Cluster, NodeId};
use greenroom_protocol::era::Era;
use greenroom_protocol::{Object, uri};
use greenroom_storage::{Claimant, Claimed, Claims, Records, StoreError};
use greenroom_util::clock;
use serde::{Deserialize, Serialize};

use super::Trip;
use crate::error::McpError;
use crate::nodes::{Who, Word, carry};
use crate::service::McpService;
use crate::session::tag_of;
use crate::visit::Visit;

/// By user, and the id that the user knows.
const HOMES: &str = "task-homes";
/// By server and its own id, for an instance that is common and serves every user.
const OWNERS: &str = "task-owners";
const LIFE: Option<Duration> = Some(Duration::from_secs(30 * 24 * 3600));
const MAX_ID: usize = 4096;

#[derive(PartialEq, Serialize, Deserialize)]
struct Home {
    server: Arc<str>,
    /// None on a common instance, or for a task from before a migration.
    node: Option<NodeId>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claim {
    Task,
    Elicitation,
}

impl Claim {
    pub fn save(self, gateway: &McpService, server: &str, id: &str, by: Claimant, sole: bool) {
        let register = match self {
            Self::Task => &gateway.claims.tasks,
            Self::Elicitation => &gateway.claims.elicitations,
        };
        note_unsaved(register.claim(server, id, by, sole, clock::now()));
    }
}

pub(super) fn note_unsaved(saved: Result<(), StoreError>) {
    if let Err(error) = saved {
        tracing::warn!("the owner of a task or elicitation was not saved: {error}");
    }
}

fn key(whose: &str, id: &str) -> String {
    format!("{}:{whose}{id}", whose.len())
}

async fn home(visit: &Visit, alias: &str) -> Result<Option<Home>, McpError> {
    if alias.len() > MAX_ID {
        return Ok(None);
    }
    let key = key(visit.principal().id(), alias);
    visit.gateway.records.get(HOMES, &key).await.map_err(|_| McpError::Outage)
}

pub async fn node_of_task(visit: &Visit, params: &Object) -> Option<NodeId> {
    home(visit, &params.string("taskId")?).await.ok()??.node
}

/// Gives a single node's tasks their homes. Returns how many had none.
pub async fn migrate_tasks(claims: &Claims, records: &Records) -> Result<usize, StoreError> {
    let mut housed = 0;
    for Claimed { server, id, claimants, seconds_left } in claims.tasks.all(clock::now()) {
        let life = Some(Duration::from_secs(seconds_left));
        let home = Home { server: server.as_str().into(), node: None };
        for Claimant { principal, alias, .. } in &claimants {
            if records.get::<Home>(HOMES, &key(principal, alias)).await?.is_some() {
                continue;
            }
            // An id with several owners came from instances of their own.
            if claimants.len() == 1 {
                records.swap(OWNERS, &key(&server, &id), None, Some(principal), life).await?;
            }
            let is_new =
                records.swap(HOMES, &key(principal, alias), None, Some(&home), life).await?;
            housed += usize::from(is_new);
        }
    }
    Ok(housed)
}

impl Trip {
    /// The cluster, if all its nodes reach the same instance of this server for the caller.
    pub(super) fn if_common(&self, server: usize) -> Option<&'static Cluster> {
        let (cluster, server) = (self.visit.gateway.cluster?, &self.route().servers[server]);
        let is_modern = || {
            let catalog = server.backend.catalog(&self.caller);
            catalog.is_some_and(|it| it.hello.as_ref().is_some_and(|it| it.era == Era::Modern))
        };
        let is_common = server.spec.singleton
            || server.spec.slot().is_some()
            || server.backend.scope_of(&self.caller).session().is_some()
            || server.backend.is_sessionless(&self.caller)
            || (server.spec.is_remote() && is_modern());
        is_common.then_some(cluster)
    }

    /// Whether the instance is both common and shared, or may turn out so: only a connection shows
    /// whether a server keeps sessions.
    fn may_serve_everyone(&self, position: usize) -> bool {
        let server = &self.route().servers[position];
        let is_unknown = server.spec.is_remote() && !server.backend.is_running();
        (self.visit.gateway.cluster.is_some() && is_unknown)
            || (self.if_common(position).is_some() && self.is_shared(position))
    }

    pub(super) fn word_of_claim(
        &self,
        what: Claim,
        server: usize,
        id: &str,
        by: Claimant,
        sole: bool,
    ) -> Word {
        let who = self.session.as_deref().filter(|it| it.courier.is_shared()).map(Who::is);
        Word::Claimed { what, server: self.name(server).clone(), id: id.into(), by, sole, who }
    }

    /// Records a new task's home, and returns `alias` or, if another node has given that out, another.
    pub(super) async fn house_task(
        &self,
        server: usize,
        id: &str,
        mut alias: Arc<str>,
    ) -> Arc<str> {
        let Some(cluster) = self.visit.gateway.cluster.filter(|_| id.len() <= MAX_ID) else {
            return alias;
        };
        let (records, name) = (&self.visit.gateway.records, self.name(server));
        let (user, is_common) = (&self.caller.principal, self.if_common(server).is_some());
        let own = Home { server: name.clone(), node: (!is_common).then(|| cluster.id.clone()) };
        let housed = async {
            if is_common && self.is_shared(server) {
                records.put(OWNERS, &key(name, id), user, LIFE).await?;
            }
            if records.swap(HOMES, &key(user, &alias), None, Some(&own), LIFE).await? {
                return Ok(());
            }
            if records.get::<Home>(HOMES, &key(user, &alias)).await?.is_some_and(|it| it != own) {
                let place = own.node.as_ref().map(|node| format!("{name}~{:06x}", tag_of(node)));
                alias = uri::qualify(place.as_deref().unwrap_or(name), id).into();
            }
            records.put(HOMES, &key(user, &alias), &own, LIFE).await
        };
        note_unsaved(housed.await);
        if is_common {
            let (by, sole) = (self.claimant(alias.clone()), self.is_shared(server));
            self.word_of_claim(Claim::Task, server, id, by, sole).announce(cluster).await;
        }
        alias
    }

    /// This node may have been away when the server gave the id out again, to another user. None
    /// if nothing is recorded.
    pub(super) async fn still_owns(
        &self,
        server: usize,
        id: &str,
    ) -> Result<Option<bool>, McpError> {
        if !self.may_serve_everyone(server) {
            return Ok(Some(true));
        }
        let key = key(self.name(server), id);
        let owner = self.visit.gateway.records.get::<Arc<str>>(OWNERS, &key).await;
        Ok(owner.map_err(|_| McpError::Outage)?.map(|owner| owner == self.caller.principal))
    }

    /// The server of a task that this node has no claim for, since it began before the node did.
    pub(super) async fn adopt_task(
        &self,
        alias: &str,
        id: &str,
    ) -> Result<Option<usize>, McpError> {
        let Some(cluster) = self.visit.gateway.cluster else { return Ok(None) };
        let Some(Home { server, node }) = home(&self.visit, alias).await? else { return Ok(None) };
        let Some(position) = self.route().position(&server) else { return Ok(None) };
        if let Some(node) = node {
            let lives = node == cluster.id || cluster.is_peer(&node);
            return if lives { Ok(None) } else { Err(carry::lost(cluster, McpError::NodeGone)) };
        }
        let (by, sole) = (self.claimant(alias.into()), self.is_shared(position));
        // What all of this node's users share, and no other node's, has its own tasks under the same ids.
        if (sole && !self.may_serve_everyone(position))
            || !self.still_owns(position, id).await?.unwrap_or(!sole)
        {
            return Ok(None);
        }
        // An older snapshot of Redis may name the user who had this id before its present owner.
        if sole && self.visit.gateway.records.is_rolled_back() && self.is_anothers(position, id) {
            return Ok(None);
        }
        Claim::Task.save(self.visit.gateway, &server, id, by, sole);
        Ok(Some(position))
    }
}
