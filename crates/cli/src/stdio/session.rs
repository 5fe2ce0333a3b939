//! Keeps a legacy client's session. The client makes its handshake once, so whatever the gateway
//! forgets afterwards has to be sent again from here.

use std::cell::RefCell;
use std::collections::HashMap;

use awc::http::Method;
use bytes::Bytes;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, jsonrpc, mirror};
use tokio::sync::Mutex;

use super::route::{Headers, RequestError, Route, SuccessResponse};

/// A legacy session, with all that is needed to open it again.
pub struct Session {
    /// This is the client's `initialize` request.
    initialize: Bytes,
    /// This is the gateway's result for that request.
    pub initialize_result: Json,
    /// These headers name the session. They are locked while it is opened anew.
    id_headers: Mutex<Headers>,
    /// These are the requests whose effect lasts, keyed by the URI subscribed to. The log level has
    /// no URI.
    to_replay: RefCell<HashMap<Option<String>, Bytes>>,
}

impl Session {
    /// Opens a session with the client's `initialize` request.
    pub async fn open(route: &Route, initialize: Bytes) -> Result<Self, RequestError> {
        let (initialize_result, id_headers) = handshake(route, &initialize).await?;
        Ok(Self {
            initialize,
            initialize_result,
            id_headers: Mutex::new(id_headers),
            to_replay: RefCell::default(),
        })
    }

    /// Posts a message. One that met an unknown session has not run, so it is sent again in a new
    /// one.
    pub async fn post(&self, route: &Route, body: Bytes) -> Result<SuccessResponse, RequestError> {
        let id_headers = self.id_headers().await;
        match route.send(Method::POST, &id_headers, body.clone()).await {
            Err(error) if error.is_refusal_with(jsonrpc::SESSION_NOT_FOUND) => {
                route.send(Method::POST, &self.renew(route, &id_headers).await?, body).await
            }
            sent => sent,
        }
    }

    /// Opens the standalone stream, or resumes the one that `last_event` came on.
    pub async fn get(
        &self,
        route: &Route,
        last_event: Option<&str>,
    ) -> Result<SuccessResponse, RequestError> {
        let id_headers = self.id_headers().await;
        let resume = last_event.map(|id| ("last-event-id".into(), id.into()));
        let headers = id_headers.iter().cloned().chain(resume).collect();
        let stream = route.with_timeout(route.send(Method::GET, &headers, Bytes::new())).await;
        if stream.as_ref().is_err_and(|it| it.is_refusal_with(jsonrpc::SESSION_NOT_FOUND)) {
            self.renew(route, &id_headers).await?;
        }
        stream
    }

    /// Asks the gateway to end the session.
    pub async fn end(&self, route: &Route) -> Result<SuccessResponse, RequestError> {
        route.send(Method::DELETE, &self.id_headers().await, Bytes::new()).await
    }

    /// Records a request of the client's, if its effect lasts.
    pub fn remember(&self, method: &str, params: &Object) {
        let uri = params.string("uri").map(String::from);
        let mut to_replay = self.to_replay.borrow_mut();
        match method {
            "resources/subscribe" | "logging/setLevel" => {
                let id = Json::of("greenroom-stdio");
                to_replay.insert(uri, jsonrpc::request(&id, method, params).into_bytes())
            }
            "resources/unsubscribe" => to_replay.remove(&uri),
            _ => None,
        };
    }

    /// Replays the lasting requests. A gateway that has restarted knows the session, but not its
    /// subscriptions or log level.
    pub async fn restore(&self, route: &Route) {
        let requests: Vec<_> = self.to_replay.borrow().values().cloned().collect();
        for request in requests {
            if let Err(error) = route.request(&self.id_headers().await, request).await {
                error.warn();
            }
        }
    }

    /// Returns the lists whose changes the client expects to be told of.
    pub fn announced(&self) -> impl Iterator<Item = Kind> {
        Kind::ANNOUNCED.into_iter().filter(|kind| {
            self.initialize_result.at(&["capabilities", kind.capability(), "listChanged"])
                == Some(Json::TRUE)
        })
    }

    async fn id_headers(&self) -> Headers {
        self.id_headers.lock().await.clone()
    }

    /// Replaces an expired session. Of all the requests that met the same one, only the first makes
    /// a handshake.
    async fn renew(&self, route: &Route, expired: &Headers) -> Result<Headers, RequestError> {
        let mut id_headers = self.id_headers.lock().await;
        if *id_headers == *expired {
            (_, *id_headers) = handshake(route, &self.initialize).await?;
        }
        Ok(id_headers.clone())
    }
}

async fn handshake(route: &Route, initialize: &Bytes) -> Result<(Json, Headers), RequestError> {
    let (initialize_result, id) =
        route.with_timeout(route.request(&Headers::new(), initialize.clone())).await?;
    let version = initialize_result.at(&["protocolVersion"]).and_then(|version| version.decode());
    let id_headers = [(mirror::SESSION, id), (mirror::VERSION, version)].into_iter();
    Ok((
        initialize_result,
        id_headers.filter_map(|(name, value)| Some((name.into(), value?))).collect(),
    ))
}
