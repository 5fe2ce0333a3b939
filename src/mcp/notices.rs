//! Brings news that belongs to no call to the clients whom it concerns, under the current config.

use std::collections::HashMap;
use std::sync::Arc;

use greenroom_actors::{Caller, Event, Logs, Notice, Scope};
use greenroom_protocol::era::Era;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, jsonrpc};

use super::call::Ears;
use super::route::Route;
use super::session::Session;
use crate::clock;
use crate::gateway::{Gateway, Live};

fn route<'a>(live: &'a Live, principal: &str, name: Option<&str>) -> Option<&'a Arc<Route>> {
    live.access.principal(principal)?.routes.get(name)
}

fn tell(session: &Session, kind: Kind) {
    session.standing.push_once(jsonrpc::notification(kind.announcement(), &Object::default()));
}

/// Runs on a backend's thread.
pub fn deliver(gateway: &Gateway, server: &Arc<str>, scope: &Scope, notice: Notice) {
    let (clients, live) = (&gateway.clients, gateway.live.load());
    let concerns = |principal: &Arc<str>, session: Option<u128>, name: Option<&str>| {
        scope.principal().is_none_or(|own| own == principal)
            && scope.session().is_none_or(|own| Some(own) == session)
            && route(&live, principal, name).is_some_and(|route| route.position(server).is_some())
    };
    let is_concerned = |session: &Arc<Session>| {
        let name = session.extras().route.clone();
        concerns(&session.principal, Some(session.nonce), name.as_deref())
    };
    match notice {
        Notice::ListChanged { kind, announced, at } => {
            if announced {
                let sessions = clients.sessions.opened_by(at).into_iter();
                sessions.filter(is_concerned).for_each(|session| tell(&session, kind));
            }
            let listeners = clients.listeners.opened_by(at).into_iter();
            listeners
                .filter(|it| concerns(&it.principal, None, it.route.as_deref()))
                .for_each(|it| it.list_changed(kind));
        }
        Notice::Unpinned(catalog) => {
            let concerned = clients.sessions.all().into_iter().filter(is_concerned);
            concerned
                .filter(|it| it.was_shown_other(server, &catalog))
                .for_each(|it| tell(&it, Kind::Tools));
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
            if let Some(session) =
                owner.session.and_then(|nonce| clients.sessions.get(nonce)).filter(is_concerned)
            {
                session.standing.push(jsonrpc::notification(&method, &params));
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
                Event::Question(question) => session.ask(question, Some(session.standing.clone())),
                other => _ = ears.notification(other).map(|message| session.standing.push(message)),
            }
        }
    }
}

/// Tells each open session and stream which of its lists the new config has changed.
pub fn announce_reload(gateway: &Gateway, old: &Live, new: &Live) {
    let mut known = HashMap::new();
    let mut changed =
        |principal: &Arc<str>, name: Option<&str>, session: Option<&Session>| -> Vec<Kind> {
            let (Some(before), Some(after)) =
                (route(old, principal, name), route(new, principal, name))
            else {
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
            let [before, after] = [before, after].map(|route| {
                let mut catalogs = route.catalogs(&caller);
                session.inspect(|session| session.recall(route, &mut catalogs));
                (route, route.view(catalogs))
            });
            let differs = |kind| {
                before.1.result(before.0, kind, Era::Legacy)
                    != after.1.result(after.0, kind, Era::Legacy)
            };
            let compare = || {
                let announced = Kind::ANNOUNCED.into_iter();
                announced
                    .filter(|&kind| {
                        differs(kind) || (kind == Kind::Resources && differs(Kind::Templates))
                    })
                    .collect()
            };
            // Most sessions share their views. Each is kept here, so that no other can come by its address.
            let views = [before.1.clone(), after.1.clone()];
            let (kinds, _): &(Vec<Kind>, _) = known
                .entry(views.each_ref().map(Arc::as_ptr))
                .or_insert_with(|| (compare(), views));
            kinds.clone()
        };
    for session in gateway.clients.sessions.all() {
        let name = session.extras().route.clone();
        changed(&session.principal, name.as_deref(), Some(&session))
            .into_iter()
            .for_each(|kind| tell(&session, kind));
    }
    for listener in gateway.clients.listeners.all() {
        changed(&listener.principal, listener.route.as_deref(), None)
            .into_iter()
            .for_each(|kind| listener.list_changed(kind));
    }
}
