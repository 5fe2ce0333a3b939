//! Finds the server of a resource, and keeps the links in results leading to the server that gave them.

use std::sync::Arc;

use bytestring::ByteString;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use greenroom_actors::{Event, Request, Sink};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, era, uri};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Answer, Trip, blame, required};
use crate::call::Inbox;
use crate::error::McpError;
use crate::nodes::Word;
use crate::view::View;

/// A tenth of what one server takes.
const MAX_PER_USER: usize = 1000;

impl Trip {
    pub(super) async fn read(&self, mut request: Request, inbox: &Inbox) -> Answer {
        let asked = required(&request.params, "uri")?;
        let (servers, own) = self.locate(&asked).await?;
        let servers = self.journey.borrow().asker.map_or(servers, |asker| vec![asker]);
        request.params.set("uri", Json::of(&own));
        if let [server] = servers[..] {
            let as_asked = |result| {
                uri::relink(&result, &mut |found| (*found == own).then(|| asked.to_string()))
                    .unwrap_or(result)
            };
            let outcome = self.forward(server, &request, inbox).await?;
            return Ok(if asked == own { outcome } else { outcome.map(as_asked) });
        }
        // Nothing says whose it is. Reading changes nothing, so each that might have it is asked.
        // Answers are for one server, and nothing says which.
        request.params.take("inputResponses");
        request.params.take("requestState");
        let mut reads: FuturesUnordered<_> =
            servers.iter().map(|server| self.forward(*server, &request, inbox)).collect();
        while let Some(answer) = reads.next().await {
            if matches!(answer, Ok(Ok(_))) {
                return answer;
            }
        }
        Err(McpError::NoResource(asked.into()))
    }

    /// The servers that may have a resource, and the URI that they know it by.
    pub(super) async fn locate(
        &self,
        asked: &ByteString,
    ) -> Result<(Vec<usize>, ByteString), McpError> {
        let route = self.route();
        if !route.is_merged() {
            return Ok((vec![0], asked.clone()));
        }
        if let Some((server, own)) = uri::unqualify(asked) {
            let server =
                route.position(&server).ok_or_else(|| McpError::NoResource(asked.to_string()))?;
            return Ok((vec![server], asked.slice_ref(own)));
        }
        let mut view = self.view();
        let mut owners = self.owners(&view, asked);
        if owners.is_empty() {
            view = self.settled_view().await;
            owners = self.owners(&view, asked);
        }
        if owners.len() > 1 {
            let forms: Vec<String> = owners
                .iter()
                .map(|server| uri::qualify(&route.servers[*server].spec.name, asked))
                .collect();
            return Err(McpError::InvalidParams(format!(
                "several servers offer {asked}; use one of {}",
                forms.join(", ")
            )));
        }
        if owners.is_empty() {
            let has_resources = |server: &usize| {
                view.catalogs[*server]
                    .as_ref()
                    .and_then(|it| it.hello.as_ref())
                    .is_some_and(|hello| hello.offers(Kind::Resources))
            };
            owners = (0..route.servers.len()).filter(has_resources).collect();
            // A guess is no reason to wake every lazy server.
            if owners.len() > 1 {
                owners.retain(|server| route.servers[*server].backend.is_running());
            }
        }
        Ok((owners, asked.clone()))
    }

    /// By who lists it, else who gave this caller the link, else whose template fits best.
    fn owners(&self, view: &View, asked: &str) -> Vec<usize> {
        let listing = view.offering(self.route(), asked);
        if let (0 | 2.., Some(server)) = (listing.len(), self.linked(asked)) {
            return vec![server];
        }
        if !listing.is_empty() {
            return listing.to_vec();
        }
        let templates = view.table(self.route(), Kind::Templates).values();
        let fits: Vec<_> = templates
            .filter_map(|it| Some((uri::template_fit(&it.entry.key, asked)?, it.server)))
            .collect();
        let best = fits.iter().map(|(fit, _)| *fit).max();
        let mut servers: Vec<usize> =
            fits.iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, server)| *server).collect();
        servers.sort_unstable();
        servers.dedup();
        servers
    }

    fn linked(&self, link: &str) -> Option<usize> {
        self.route()
            .position(&self.visit.gateway.clients.links.server(&self.caller.principal, link)?)
    }

    /// Remembers whose links these are. One that would lead to another server gets its distinct form.
    pub(super) fn relink(&self, server: usize, result: Json) -> Json {
        let route = self.route();
        if route.servers.len() < 2 {
            return result;
        }
        let name = route.servers[server].backend.name();
        let (mut view, mut uris) = (None, Vec::new());
        let mut change = |link: &ByteString| {
            let view = view.get_or_insert_with(|| self.view());
            view.distinct(route, server, link).or_else(|| {
                let listed = !view.offering(route, link).is_empty();
                if !listed && self.linked(link).is_some_and(|other| other != server) {
                    return Some(uri::qualify(name, link));
                }
                if self.visit.gateway.cluster.is_some() && self.linked(link) != Some(server) {
                    uris.push(link.clone());
                }
                self.visit.gateway.clients.links.remember(&self.caller.principal, link, name);
                None
            })
        };
        let result = uri::relink(&result, &mut change).unwrap_or(result);
        if let Some(cluster) = self.visit.gateway.cluster.filter(|_| !uris.is_empty()) {
            let (principal, server) = (self.caller.principal.clone(), name.clone());
            Word::Linked { principal, server, uris }.tell(cluster, None);
        }
        result
    }

    /// Gives `updated` the params of each update, until the guard is dropped or the caller's access ends.
    /// The inner error is the server's own.
    pub async fn subscribe(
        &self,
        asked: &ByteString,
        updated: impl Fn(Object) + Send + Sync + 'static,
    ) -> Result<Result<DropGuard, Json>, McpError> {
        let (servers, own) = self.locate(asked).await?;
        let [server] = servers[..] else { return Err(McpError::NoResource(asked.to_string())) };
        let backend = &self.route().servers[server].backend;
        self.check_way(backend).await?;
        let (name, qualified) = (backend.name().clone(), *asked != own);
        let subscribed = &self.visit.gateway.clients.subscribed;
        let place = subscribed
            .try_acquire((self.caller.principal.clone(), name.clone()), MAX_PER_USER)
            .ok_or(McpError::Overloaded(
                "a user may have at most 1000 subscriptions on a server",
            ))?;
        let sink: Sink = Arc::new(move |event| {
            // The sink lives until the server has been told of the end.
            let _held = &place;
            let Event::Notification { method, mut params } = event else { return };
            if let (true, Some(changed)) = (qualified, params.string("uri")) {
                params.set("uri", Json::of(&uri::qualify(&name, &changed)));
            }
            if let Some(mut meta) = params.take(era::META).and_then(|meta| meta.object()) {
                meta.take(era::SUBSCRIPTION_ID);
                params = params.with_some(era::META, (!meta.is_empty()).then(|| meta.to_json()));
            }
            if method == "notifications/resources/updated" {
                updated(params);
            }
        });

        let end = CancellationToken::new();
        let guard = end.clone().drop_guard();
        let (watched, denied) = (end.clone(), self.until_denied(server));
        actix::spawn(async move {
            watched.run_until_cancelled(denied).await;
            watched.cancel();
        });
        self.journey.borrow_mut().server = Some(server);
        self.note_sent(backend);
        let outcome = backend.subscribe(self.caller.clone(), own[..].into(), sink, end).await;
        Ok(outcome.map_err(blame(backend))?.map(|_| guard))
    }
}
