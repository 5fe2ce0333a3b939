//! Records which node of a cluster has each task.
//!
//! A task on one node's own process or upstream session is served by that node, which alone has its
//! claim. A task on a cluster-wide instance, which all nodes reach, is served by any, and all get
//! the claim.

use std::sync::Arc;
use std::time::Duration;

use greenroom_cluster::NodeId;
use greenroom_protocol::era::Era;
use greenroom_protocol::{Object, uri};
use greenroom_storage::{Claimant, Claimed, Claims, Evicted, Records, StoreError};
use greenroom_util::clock;
use serde::{Deserialize, Serialize};

use crate::context::RequestContext;
use crate::error::McpError;
use crate::http_context::HttpContext;
use crate::peers::tag_of;
use crate::session::{ClaimKind, Session, SessionEvent};
use crate::state::ServiceState;

/// The table of locations, whose keys are a user and the id that the user knows.
const LOCATIONS_TABLE: &str = "task-homes";
/// The table of owners on cluster-wide instances that serve every user. Its keys are a server and
/// that server's own id.
const OWNERS_TABLE: &str = "task-owners";
/// The table that marks the keys of [`OWNERS_TABLE`] which have passed from one user to another.
const REUSED_TABLE: &str = "task-ids-reused";
const RECORD_TTL: Option<Duration> = Some(Duration::from_secs(30 * 24 * 3600));
const MAX_ID_BYTES: usize = 4096;

#[derive(PartialEq, Serialize, Deserialize)]
struct TaskLocation {
    server: Arc<str>,
    /// The node that has the task. It is None on a cluster-wide instance, or for a task from before
    /// a migration.
    node: Option<NodeId>,
}

/// Logs a failure to save an owner, which does not fail the call.
pub(super) fn warn_if_unsaved(saved: Result<(), StoreError>) {
    if let Err(error) = saved {
        tracing::warn!("the owner of a task or elicitation was not saved: {error}");
    }
}

fn key(owner: &str, id: &str) -> String {
    format!("{}:{owner}{id}", owner.len())
}

async fn location(http: &HttpContext, alias: &str) -> Result<Option<TaskLocation>, McpError> {
    if alias.len() > MAX_ID_BYTES {
        return Ok(None);
    }
    let key = key(http.principal().id(), alias);
    http.service.records.get(LOCATIONS_TABLE, &key).await.map_err(|_| McpError::Outage)
}

/// Returns the node that has the task which these params name, if only one node has it.
pub async fn node_of_task(http: &HttpContext, params: &Object) -> Option<NodeId> {
    location(http, &params.string("taskId")?).await.ok()??.node
}

/// Records the locations of a single node's tasks in Redis. Returns how many had none.
pub async fn migrate_tasks(claims: &Claims, records: &Records) -> Result<usize, StoreError> {
    let mut registered = 0;
    for Claimed { server, id, claimants, seconds_left } in claims.tasks.all(clock::now()) {
        let ttl = Some(Duration::from_secs(seconds_left));
        let location = TaskLocation { server: server.as_str().into(), node: None };
        for Claimant { principal, alias, .. } in &claimants {
            if records.get::<TaskLocation>(LOCATIONS_TABLE, &key(principal, alias)).await?.is_some()
            {
                continue;
            }
            // An id with several owners came from per-user instances, so it has no single owner to record.
            if claimants.len() == 1 {
                records.swap(OWNERS_TABLE, &key(&server, &id), None, Some(principal), ttl).await?;
            }
            let is_new = records
                .swap(LOCATIONS_TABLE, &key(principal, alias), None, Some(&location), ttl)
                .await?;
            registered += usize::from(is_new);
        }
    }
    Ok(registered)
}

/// Records on this node who owns a task or an elicitation. If `sole`, any earlier owner loses it.
pub fn save_claim(
    service: &ServiceState,
    kind: ClaimKind,
    server: &str,
    id: &str,
    by: Claimant,
    sole: bool,
) {
    let register = match kind {
        ClaimKind::Task => &service.claims.tasks,
        ClaimKind::Elicitation => &service.claims.elicitations,
    };
    let evicted = register.claim(server, id, by, sole, clock::now());
    let local = service.peers.local_id().filter(|_| matches!(kind, ClaimKind::Task));
    warn_if_unsaved(evicted.map(|evicted| {
        for (task, local) in evicted.into_iter().filter_map(|it| Some((it, local?.clone()))) {
            let records = service.records.clone();
            actix::spawn(async move { warn_if_unsaved(forget_task(&records, &local, task).await) });
        }
    }));
}

/// Removes from Redis a task whose claim its user has lost by having too many, so that the limit on
/// claims bounds those records too.
async fn forget_task(records: &Records, local: &NodeId, task: Evicted) -> Result<(), StoreError> {
    let Evicted { server, id, claimant: Claimant { principal, alias, .. } } = task;
    let (home, owned) = (key(&principal, &alias), key(&server, &id));
    let location = records.get::<TaskLocation>(LOCATIONS_TABLE, &home).await?;
    let is_same = |it: &TaskLocation| {
        *it.server == *server && it.node.as_ref().is_none_or(|node| node == local)
    };
    let Some(location) = location.filter(is_same) else { return Ok(()) };
    records.swap(LOCATIONS_TABLE, &home, Some(&location), None, None).await?;
    // A node that was away may have the earlier owner's claim, which only this record overrules.
    if location.node.is_none() && records.get::<bool>(REUSED_TABLE, &owned).await?.is_none() {
        records.swap(OWNERS_TABLE, &owned, Some(&principal), None, None).await?;
    }
    Ok(())
}

/// Records the owner of a task on a cluster-wide instance, in place of any earlier one.
async fn set_owner(records: &Records, owned: &str, user: &Arc<str>) -> Result<(), StoreError> {
    if records.swap(OWNERS_TABLE, owned, None, Some(user), RECORD_TTL).await? {
        return Ok(());
    }
    if records.get::<Arc<str>>(OWNERS_TABLE, owned).await?.is_some_and(|it| it != *user) {
        records.put(REUSED_TABLE, owned, &true, RECORD_TTL).await?;
    }
    records.put(OWNERS_TABLE, owned, user, RECORD_TTL).await
}

/// Returns true if this is a cluster whose nodes all reach the same instance of this server for the
/// caller.
pub fn is_cluster_wide(context: &RequestContext, server: usize) -> bool {
    if !context.http.service.peers.is_cluster() {
        return false;
    }
    let server = &context.route().servers[server];
    let is_modern = || {
        let catalog = server.backend.catalog(&context.caller);
        catalog.is_some_and(|it| it.server_info.as_ref().is_some_and(|it| it.era == Era::Modern))
    };
    server.spec.singleton
        || server.spec.slot().is_some()
        || server.backend.scope_of(&context.caller).session().is_some()
        || server.backend.is_sessionless(&context.caller)
        || (server.spec.is_remote() && is_modern())
}

/// Returns true if the instance is both cluster-wide and shared, or may turn out so. Only a
/// connection shows whether a server keeps sessions.
fn may_serve_everyone(context: &RequestContext, position: usize) -> bool {
    let server = &context.route().servers[position];
    let is_unknown = server.spec.is_remote() && !server.backend.is_running();
    (context.http.service.peers.is_cluster() && is_unknown)
        || (is_cluster_wide(context, position) && context.is_shared(position))
}

/// Returns the event that tells the other nodes of a claim.
pub fn claim_event(
    context: &RequestContext,
    kind: ClaimKind,
    server: usize,
    id: &str,
    by: Claimant,
    sole: bool,
) -> SessionEvent {
    let session_ref =
        context.session.as_deref().filter(|it| it.router.is_shared()).map(Session::to_ref);
    SessionEvent::Claimed {
        kind,
        server: context.server_name(server).clone(),
        id: id.into(),
        by,
        sole,
        session_ref,
    }
}

/// Records a new task's location, and returns `alias` or, if another node has given that out,
/// another.
pub async fn register_task(
    context: &RequestContext,
    server: usize,
    id: &str,
    mut alias: Arc<str>,
) -> Arc<str> {
    let peers = context.http.service.peers;
    let Some(local) = peers.local_id().filter(|_| id.len() <= MAX_ID_BYTES) else {
        return alias;
    };
    let (records, name) = (&context.http.service.records, context.server_name(server));
    let (user, is_common) = (&context.caller.principal, is_cluster_wide(context, server));
    let own = TaskLocation { server: name.clone(), node: (!is_common).then(|| local.clone()) };
    let registered = async {
        if is_common && context.is_shared(server) {
            set_owner(records, &key(name, id), user).await?;
        }
        if records.swap(LOCATIONS_TABLE, &key(user, &alias), None, Some(&own), RECORD_TTL).await? {
            return Ok(());
        }
        if records
            .get::<TaskLocation>(LOCATIONS_TABLE, &key(user, &alias))
            .await?
            .is_some_and(|it| it != own)
        {
            let qualifier = own.node.as_ref().map(|node| format!("{name}~{:06x}", tag_of(node)));
            alias = uri::qualify(qualifier.as_deref().unwrap_or(name), id).into();
        }
        records.put(LOCATIONS_TABLE, &key(user, &alias), &own, RECORD_TTL).await
    };
    warn_if_unsaved(registered.await);
    if is_common {
        let (by, sole) = (claimant(context, alias.clone()), context.is_shared(server));
        claim_event(context, ClaimKind::Task, server, id, by, sole).publish_acked(peers).await;
    }
    alias
}

/// Returns whether Redis still has the caller as a task's owner, or None if nothing is recorded.
/// This node may have been away when the server gave the id out again, to another user.
pub async fn still_owns(
    context: &RequestContext,
    server: usize,
    id: &str,
) -> Result<Option<bool>, McpError> {
    if !may_serve_everyone(context, server) {
        return Ok(Some(true));
    }
    let key = key(context.server_name(server), id);
    let owner = context.http.service.records.get::<Arc<str>>(OWNERS_TABLE, &key).await;
    Ok(owner.map_err(|_| McpError::Outage)?.map(|owner| owner == context.caller.principal))
}

/// Claims a task of the caller's that began before this node did, and returns its server.
pub async fn adopt_task(
    context: &RequestContext,
    alias: &str,
    id: &str,
) -> Result<Option<usize>, McpError> {
    let peers = context.http.service.peers;
    let Some(local) = peers.local_id() else { return Ok(None) };
    let Some(TaskLocation { server, node }) = location(&context.http, alias).await? else {
        return Ok(None);
    };
    let Some(position) = context.route().position(&server) else { return Ok(None) };
    if let Some(node) = node {
        let is_live = node == *local || peers.contains(&node);
        return if is_live { Ok(None) } else { Err(peers.outage_or(McpError::NodeGone)) };
    }
    let (by, sole) = (claimant(context, alias.into()), context.is_shared(position));
    // An instance that only this node's users share has other tasks under the same ids.
    if (sole && !may_serve_everyone(context, position))
        || !still_owns(context, position, id).await?.unwrap_or(!sole)
    {
        return Ok(None);
    }
    // An older snapshot of Redis may name the user who had this id before its present owner.
    if sole
        && context.http.service.records.is_rolled_back()
        && is_owned_by_another(context, position, id)
    {
        return Ok(None);
    }
    save_claim(context.http.service, ClaimKind::Task, &server, id, by, sole);
    Ok(Some(position))
}

/// Returns true if this node knows the task as another user's.
pub fn is_owned_by_another(context: &RequestContext, server: usize, id: &str) -> bool {
    context.http.service.claims.tasks.may_belong_to_another(
        context.server_name(server),
        id,
        &context.caller.principal,
    )
}

/// Returns the caller as the owner of something that they know as `alias`.
pub fn claimant(context: &RequestContext, alias: Arc<str>) -> Claimant {
    Claimant { principal: context.caller.principal.clone(), session: context.caller.session, alias }
}

#[cfg(test)]
mod tests {
    use greenroom_storage::Store;

    use super::*;

    #[test]
    fn an_evicted_task_leaves_no_record_unless_its_id_was_another_users() {
        let dir = tempfile::tempdir().unwrap();
        let records = Records::open(&Store::open(dir.path()).unwrap(), None);
        let [alice, bob]: [Arc<str>; 2] = ["alice".into(), "bob".into()];
        let local: NodeId = "node".into();
        actix::System::new().block_on(async {
            set_owner(&records, &key("fx", "reused"), &bob).await.unwrap();
            for id in ["new", "reused"] {
                set_owner(&records, &key("fx", id), &alice).await.unwrap();
                let location = TaskLocation { server: "fx".into(), node: None };
                records.put(LOCATIONS_TABLE, &key(&alice, id), &location, None).await.unwrap();
                let claimant =
                    Claimant { principal: alice.clone(), session: None, alias: id.into() };
                let task = Evicted { server: "fx".into(), id: id.into(), claimant };
                forget_task(&records, &local, task).await.unwrap();
            }
            assert!(records.scan::<TaskLocation>(LOCATIONS_TABLE).await.unwrap().is_empty());
            assert_eq!(records.scan(OWNERS_TABLE).await.unwrap(), [(key("fx", "reused"), alice)]);
        });
    }
}
