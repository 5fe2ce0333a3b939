//! Brings news that belongs to no call to the clients whom it concerns, under the current config.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use greenroom_actors::{Caller, Event, Logs, Notice, Scope};
use greenroom_protocol::era::Era;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, jsonrpc};
use greenroom_util::clock;

use super::call::Ears;
use super::nodes::Word;
use super::nodes::lists::Change;
use super::route::Route;
use super::selection::Selection;
use super::session::Session;
use super::view::View;
use crate::route_table::RouteTable;
use crate::service::McpService;

fn route(live: &RouteTable, principal: &str, name: Option<&str>) -> Option<Arc<Route>> {
    live.route(principal, name, None)
}

fn announcement(kind: Kind) -> Json {
    jsonrpc::notification(kind.announcement(), &Object::default())
}

/// For a change that every node hears of, so the one with the stream needs no telling.
fn tell(session: &Session, kind: Kind) {
    if !session.courier.is_elsewhere() {
        session.standing.push_once(announcement(kind));
    }
}

/// Whether the session's route has the server.
pub fn covers(live: &RouteTable, session: &Session, server: &str) -> bool {
    let name = session.extras().route.clone();
    let selected = Selection::admits(session.extras().selection.as_ref(), server);
    let route = route(live, &session.principal, name.as_deref());
    selected && route.is_some_and(|it| it.position(server).is_some())
}

/// Tells the streams on this node that were open by `at`.
pub fn list_changed(gateway: &McpService, change: &Change, at: Instant) {
    let (clients, live) = (&gateway.clients, gateway.table.load());
    let Change { server, kind, announced, principal, session } = change;
    let concerns = |whose: &Arc<str>, nonce: Option<u128>| {
        principal.as_ref().is_none_or(|own| own == whose)
            && session.is_none_or(|own| Some(own) == nonce)
    };
    let shows = |whose: &str, name: Option<&str>| {
        let route = route(&live, whose, name);
        route.is_some_and(|it| it.position(server).is_some() && it.may_list(*kind, server))
    };
    if *announced {
        for session in clients.sessions.opened_by(at) {
            let name = session.extras().route.clone();
            if concerns(&session.principal, Some(session.nonce))
                && covers(&live, &session, server)
                && shows(&session.principal, name.as_deref())
            {
                tell(&session, *kind);
            }
        }
    }
    for listener in clients.listeners.opened_by(at) {
        if concerns(&listener.principal, None)
            && Selection::admits(listener.selection.as_ref(), server)
            && shows(&listener.principal, listener.route.as_deref())
        {
            listener.list_changed(*kind);
        }
    }
}

/// Tells the streams on this node that other tools of the server are approved or withheld.
pub fn announce_tools(gateway: &McpService, server: &Arc<str>) {
    let (server, kind) = (server.clone(), Kind::Tools);
    let change = Change { server, kind, announced: true, principal: None, session: None };
    list_changed(gateway, &change, Instant::now());
}

/// Runs on a backend's thread.
pub fn deliver(gateway: &'static McpService, server: &Arc<str>, scope: &Scope, notice: Notice) {
    let (clients, live) = (&gateway.clients, gateway.table.load());
    let is_concerned = |session: &Arc<Session>| {
        scope.principal().is_none_or(|own| *own == session.principal)
            && scope.session().is_none_or(|own| own == session.nonce)
            && covers(&live, session, server)
    };
    match notice {
        Notice::ListChanged { kind, announced, at } => {
            let (principal, session) = (scope.principal().cloned(), scope.session());
            let change = Change { server: server.clone(), kind, announced, principal, session };
            list_changed(gateway, &change, at);
            if let Some(cluster) = gateway.cluster {
                clients.changes.pass_on(cluster, change);
            }
        }
        Notice::Unpinned(catalog) => {
            let concerned = clients.sessions.all().into_iter().filter(is_concerned);
            for session in concerned.filter(|it| it.was_shown_other(server, &catalog)) {
                // Only this node knows what it showed the session.
                match session.courier.is_elsewhere() {
                    true => _ = session.courier.push(announcement(Kind::Tools)),
                    false => tell(&session, Kind::Tools),
                }
            }
        }
        Notice::Owned { method, mut params } => {
            let (register, key) = match method.starts_with("notifications/tasks/") {
                true => (&gateway.claims.tasks, "taskId"),
                false => (&gateway.claims.elicitations, "elicitationId"),
            };
            let Some(id) = params.string(key) else { return };
            let owners = register.claimants(server, &id, clock::now());
            let mut owners = owners
                .iter()
                .filter(|owner| scope.principal().is_none_or(|own| *own == owner.principal));
            let (Some(owner), None) = (owners.next(), owners.next()) else { return };
            if *owner.alias != *id {
                params.set(key, Json::of(&owner.alias));
            }
            let in_scope = |nonce: &u128| scope.session().is_none_or(|own| own == *nonce);
            let Some(nonce) = owner.session.filter(in_scope) else { return };
            let message = jsonrpc::notification(&method, &params);
            match (clients.sessions.get(nonce), gateway.cluster) {
                (Some(session), _) if is_concerned(&session) => _ = session.courier.push(message),
                (None, Some(cluster)) => {
                    Word::Offered { nonce, server: server.clone(), message }.tell(cluster, None);
                }
                _ => {}
            }
        }
        Notice::Event(event) => {
            let Some(session) =
                scope.session().and_then(|nonce| clients.sessions.get(nonce)).filter(is_concerned)
            else {
                return;
            };
            let ears = Ears::for_logs(session.extras().logs);
            match event {
                Event::InputRequest(question) => {
                    session.ask(question, Some(session.standing.clone()))
                }
                other => {
                    if let Some(message) = ears.notification(other) {
                        session.courier.push(message);
                    }
                }
            }
        }
    }
}

/// Tells a session that a page of the gateway's own, to which it was sent, is done with.
pub fn complete_elicitation(gateway: &McpService, server: &str, nonce: u128, id: &str) {
    let params = Object::default().with("elicitationId", Json::of(id));
    let message = jsonrpc::notification("notifications/elicitation/complete", &params);
    match (gateway.clients.sessions.get(nonce), gateway.cluster) {
        (Some(session), _) => _ = session.courier.push(message),
        (None, Some(cluster)) => {
            Word::Offered { nonce, server: server.into(), message }.tell(cluster, None);
        }
        (None, None) => {}
    }
}

/// Tells the streams of a user whom a newer token has put in another group.
pub fn announce_regrouping(gateway: &McpService, principal: &Arc<str>) {
    let clients = &gateway.clients;
    for session in clients.sessions.all().iter().filter(|it| it.principal == *principal) {
        Kind::ANNOUNCED.into_iter().for_each(|kind| tell(session, kind));
    }
    for listener in clients.listeners.all().iter().filter(|it| it.principal == *principal) {
        Kind::ANNOUNCED.into_iter().for_each(|kind| listener.list_changed(kind));
    }
}

/// Tells each open session and stream which of its lists the new config has changed.
pub fn announce_reload(gateway: &McpService, old: &RouteTable, new: &RouteTable) {
    let mut known = HashMap::new();
    let mut changed = |principal: &Arc<str>,
                       name: Option<&str>,
                       selection: Option<Selection>,
                       session: Option<&Session>|
     -> Vec<Kind> {
        let route = |live: &RouteTable| live.route(principal, name, selection.clone());
        let (Some(before), Some(after)) = (route(old), route(new)) else {
            return Vec::new();
        };
        let caller = Caller {
            principal: principal.clone(),
            session: None,
            capabilities: Json::EMPTY,
            info: None,
            logs: Logs::None,
            headers: Vec::new(),
        };
        let views = [&before, &after].map(|route| {
            let mut catalogs = route.catalogs(&caller);
            if let Some(session) = session {
                session.recall(route, &mut catalogs);
            }
            route.view(catalogs)
        });
        // Most sessions share their views. Each is kept here, so that no other can come by its address.
        let (kinds, _) = known
            .entry(views.each_ref().map(Arc::as_ptr))
            .or_insert_with(|| (changed_lists((&before, &views[0]), (&after, &views[1])), views));
        kinds.clone()
    };
    for session in gateway.clients.sessions.all() {
        let name = session.extras().route.clone();
        let selection = session.extras().selection.clone();
        for kind in changed(&session.principal, name.as_deref(), selection, Some(&session)) {
            tell(&session, kind);
        }
    }
    for listener in gateway.clients.listeners.all() {
        let (name, selection) = (listener.route.as_deref(), listener.selection.clone());
        for kind in changed(&listener.principal, name, selection, None) {
            listener.list_changed(kind);
        }
    }
}

/// Templates are announced as resources.
fn changed_lists(before: (&Route, &View), after: (&Route, &View)) -> Vec<Kind> {
    let differs = |kind| {
        let [before, after] =
            [before, after].map(|(route, view)| view.result(route, kind, Era::Legacy));
        before != after
    };
    let changed =
        |&kind: &Kind| differs(kind) || (kind == Kind::Resources && differs(Kind::Templates));
    Kind::ANNOUNCED.into_iter().filter(changed).collect()
}
