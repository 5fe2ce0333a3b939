//! A legacy client's session. The client shakes hands once, so whatever the gateway forgets
//! afterwards has to be told to it again from here.

use std::cell::RefCell;
use std::collections::HashMap;

use awc::http::Method;
use bytes::Bytes;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, jsonrpc, mirror};
use tokio::sync::Mutex;

use super::route::{Failure, Headers, Reply, Route};

pub struct Session {
    /// The client's `initialize`.
    hello: Bytes,
    /// Its result.
    pub welcome: Json,
    /// The headers that name the session, locked while it is opened anew.
    ticket: Mutex<Headers>,
    /// Requests whose effect lasts, by the URI subscribed to. The log level has none.
    standing: RefCell<HashMap<Option<String>, Bytes>>,
}

impl Session {
    pub async fn open(route: &Route, hello: Bytes) -> Result<Self, Failure> {
        let (welcome, ticket) = shake_hands(route, &hello).await?;
        Ok(Self { hello, welcome, ticket: Mutex::new(ticket), standing: RefCell::default() })
    }

    /// A message that met an unknown session has not run, so it goes again in a new one.
    pub async fn post(&self, route: &Route, body: Bytes) -> Result<Reply, Failure> {
        let ticket = self.ticket().await;
        match route.send(Method::POST, &ticket, body.clone()).await {
            Err(failure) if failure.is_refusal_with(jsonrpc::SESSION_NOT_FOUND) => {
                route.send(Method::POST, &self.renew(route, &ticket).await?, body).await
            }
            sent => sent,
        }
    }

    /// Opens the standing stream, or takes up the one that `last_event` came on.
    pub async fn get(&self, route: &Route, last_event: Option<&str>) -> Result<Reply, Failure> {
        let ticket = self.ticket().await;
        let resume = last_event.map(|id| ("last-event-id".into(), id.into()));
        let headers = ticket.iter().cloned().chain(resume).collect();
        let stream = route.promptly(route.send(Method::GET, &headers, Bytes::new())).await;
        if stream.as_ref().is_err_and(|it| it.is_refusal_with(jsonrpc::SESSION_NOT_FOUND)) {
            self.renew(route, &ticket).await?;
        }
        stream
    }

    pub async fn end(&self, route: &Route) -> Result<Reply, Failure> {
        route.send(Method::DELETE, &self.ticket().await, Bytes::new()).await
    }

    /// Takes each request of the client's.
    pub fn remember(&self, method: &str, params: &Object) {
        let uri = params.string("uri").map(String::from);
        let mut standing = self.standing.borrow_mut();
        match method {
            "resources/subscribe" | "logging/setLevel" => {
                let id = Json::of("greenroom-stdio");
                standing.insert(uri, jsonrpc::request(&id, method, params).into_bytes())
            }
            "resources/unsubscribe" => standing.remove(&uri),
            _ => None,
        };
    }

    /// A gateway that has restarted knows the session, but not its subscriptions or log level.
    pub async fn restore(&self, route: &Route) {
        let requests: Vec<_> = self.standing.borrow().values().cloned().collect();
        for request in requests {
            if let Err(failure) = route.ask(&self.ticket().await, request).await {
                failure.warn();
            }
        }
    }

    /// The lists whose changes the client expects to hear of.
    pub fn announced(&self) -> impl Iterator<Item = Kind> {
        Kind::ANNOUNCED.into_iter().filter(|kind| {
            self.welcome.at(&["capabilities", kind.capability(), "listChanged"]) == Some(Json::TRUE)
        })
    }

    async fn ticket(&self) -> Headers {
        self.ticket.lock().await.clone()
    }

    /// Of all the requests that met the same dead session, only the first shakes hands.
    async fn renew(&self, route: &Route, dead: &Headers) -> Result<Headers, Failure> {
        let mut ticket = self.ticket.lock().await;
        if *ticket == *dead {
            (_, *ticket) = shake_hands(route, &self.hello).await?;
        }
        Ok(ticket.clone())
    }
}

async fn shake_hands(route: &Route, hello: &Bytes) -> Result<(Json, Headers), Failure> {
    let (welcome, id) = route.promptly(route.ask(&Headers::new(), hello.clone())).await?;
    let version = welcome.at(&["protocolVersion"]).and_then(|version| version.decode());
    let ticket = [(mirror::SESSION, id), (mirror::VERSION, version)].into_iter();
    Ok((welcome, ticket.filter_map(|(name, value)| Some((name.into(), value?))).collect()))
}
