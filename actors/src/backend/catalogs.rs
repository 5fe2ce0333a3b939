//! Keeps a server's catalogs current, and decides which changes open sessions see.

use std::sync::Arc;
use std::time::Instant;

use actix::{Context, Handler, Message, ResponseFuture};
use futures_util::future::join_all;
use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_protocol::listing::Kind;
use greenroom_util::next_id;

use super::Backend;
use super::actor::BackendActor;
use super::instance::Instance;
use super::messages::Refresh;
use super::slot::Slot;
use super::snapshot::FailureInfo;
use crate::catalog::{Listing, Lists};
use crate::upstream::lists::Listed;
use crate::{Catalog, Scope, ServerInfo};

/// The sessions that get to see a newly read list of tools.
#[derive(Clone, Copy)]
pub enum Visibility {
    /// Open sessions keep the tools that they have, unless they have none.
    NewSessions,
    /// Open sessions get the list too, if it differs from the catalog.
    AllSessions,
    /// Open sessions get the list even if it does not differ, since they may hold an older one.
    Announced,
}

impl Handler<Refresh> for BackendActor {
    type Result = ResponseFuture<Result<(), CallError>>;

    fn handle(&mut self, Refresh(caller): Refresh, ctx: &mut Context<Self>) -> Self::Result {
        let has_catalog = |slot: &&Slot| slot.catalog.is_some();
        let slots: Vec<&Slot> = match caller {
            Some(caller) => {
                let scope = self.shared.snapshot.load().scope_of(&caller);
                vec![self.scoped.get(&scope).filter(has_catalog).unwrap_or(&self.own)]
            }
            None => self.scoped.values().filter(has_catalog).chain([&self.own]).collect(),
        };
        let running: Vec<Arc<Instance>> =
            slots.into_iter().filter_map(Slot::instance).cloned().collect();
        self.listed = Instant::now();
        self.reconcile(ctx);
        let shared = self.shared.clone();
        Box::pin(async move {
            join_all(running.iter().map(|instance| instance.refresh())).await;
            let own = &shared.snapshot.load().own;
            own.failure
                .as_ref()
                .map_or(Ok(()), |failure| Err(CallError::Down(failure.cause.clone())))
        })
    }
}

struct Adopt(Json);

impl Message for Adopt {
    type Result = ();
}

impl Backend {
    /// Takes another node's record of the catalog, unless the server runs on this node.
    pub fn adopt_catalog(&self, record: Json) {
        self.0.actor.do_send(Adopt(record));
    }
}

impl Handler<Adopt> for BackendActor {
    type Result = ();

    fn handle(&mut self, Adopt(record): Adopt, ctx: &mut Context<Self>) {
        if self.own.instance().is_none()
            && let Some(theirs) = self.server().services.catalogs.adopt(&self.spec(), &record)
            && let Some(server_info) = &theirs.server_info
            && let Some(revised) = revise(
                self.own.catalog.as_ref(),
                server_info,
                theirs.lists.clone(),
                Visibility::NewSessions,
            )
        {
            self.own.catalog = Some(revised);
            self.reconcile(ctx);
        }
    }
}

impl BackendActor {
    /// Records what an instance has listed. Returns true if a list has changed.
    pub(super) fn listed(
        &mut self,
        scope: &Scope,
        instance: &Instance,
        listed: Listed,
        visibility: Visibility,
    ) -> bool {
        let (server, spec) = (self.server().clone(), self.spec());
        let common = self.own.catalog.clone();
        if *scope == Scope::Shared {
            self.listed = Instant::now();
        }
        let Some(slot) = self.slot(scope) else { return false };
        let failure = listed.error.map(|error| FailureInfo {
            cause: server.log_buffer.sanitize(&error),
            stderr: Vec::new(),
            advice: crate::advice::LIST_FAILED,
        });
        if let Some(new) = &failure
            && slot.failure.as_ref().is_none_or(|old| old.cause != new.cause)
        {
            server.warn(&new.cause);
        }
        slot.failure = failure;
        // A session that shares the gateway's credentials starts out with the gateway's catalog.
        let inherited = common.as_ref().filter(|_| !slot.personal);
        let base = slot.catalog.as_ref().or(inherited);
        let Some(revised) = revise(base, &instance.client.server_info, listed.lists, visibility)
        else {
            return false;
        };
        let changed = base.is_none_or(|base| base.lists != revised.lists);
        let is_common = *scope != Scope::Shared
            && inherited.is_some_and(|common| common.lists == revised.lists);
        slot.catalog = (!is_common).then(|| revised.clone());
        if *scope == Scope::Shared {
            if !slot.catalog_is_stale {
                server.services.catalogs.save(&spec, &revised);
                if let Some(saved) = &server.services.hooks.catalog_saved {
                    saved(&spec.name);
                }
            }
            for slot in self.scoped.values_mut().filter(|slot| !slot.personal) {
                slot.catalog.take_if(|own| own.lists == revised.lists);
            }
        }
        changed
    }

    /// Returns what a lazy server shows while it is not running and has no tools to show. A slot
    /// with no catalog shows an empty one, so that no list waits for it or fails for it.
    pub(super) fn placeholder(&mut self) -> Option<Arc<Catalog>> {
        let (spec, real) = (self.spec(), self.own.catalog.as_ref());
        let toolless = real.is_none_or(|catalog| catalog.entries(Kind::Tools).is_empty());
        if !(spec.lazy && toolless && self.own.current.is_none()) || self.server().is_detached() {
            return ((spec.slot().is_some() || spec.personal) && real.is_none())
                .then(Catalog::vacant);
        }
        let serial = real.map(|catalog| catalog.serial);
        if self.placeholder.as_ref().is_none_or(|(made_for, _)| *made_for != serial) {
            let mut lists = real.map(|catalog| catalog.lists.clone()).unwrap_or_default();
            lists[Kind::Tools as usize] = Some(Arc::new(Listing::placeholder(&self.server().name)));
            let server_info = real.and_then(|catalog| catalog.server_info.clone());
            self.placeholder = Some((serial, Catalog::new(next_id(), server_info, lists)));
        }
        self.placeholder.as_ref().map(|(_, catalog)| catalog.clone())
    }
}

/// Returns `base` with the lists that were just read, or `None` if that changes nothing.
fn revise(
    base: Option<&Arc<Catalog>>,
    server_info: &Arc<ServerInfo>,
    fresh: Lists,
    visibility: Visibility,
) -> Option<Arc<Catalog>> {
    let mut lists = fresh;
    let Some(base) = base else {
        return Some(Catalog::new(next_id(), Some(server_info.clone()), lists));
    };
    for (list, old) in lists.iter_mut().zip(&base.lists) {
        if list.is_none() || list == old {
            list.clone_from(old);
        }
    }
    let tools_changed = lists[Kind::Tools as usize].as_ref() != base.list(Kind::Tools);
    let new_epoch = match visibility {
        Visibility::NewSessions => tools_changed && base.entries(Kind::Tools).is_empty(),
        Visibility::AllSessions => tools_changed,
        Visibility::Announced => true,
    };
    let changed =
        new_epoch || lists != base.lists || base.server_info.as_ref() != Some(server_info);
    changed.then(|| {
        Catalog::new(
            if new_epoch { next_id() } else { base.epoch },
            Some(server_info.clone()),
            lists,
        )
    })
}
