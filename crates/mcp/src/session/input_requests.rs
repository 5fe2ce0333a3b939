//! Puts a server's input request to a legacy client, as requests of the gateway's own, and gathers
//! the answers.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use greenroom_actors::{Answers, InputRequest};
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::{Json, Object};
use tokio::sync::oneshot;

use super::Session;
use crate::error::McpError;
use crate::outbox::Outbox;

/// Forgets a request when it is answered, and withdraws it when it is not.
struct PendingRequest<'a> {
    session: &'a Session,
    outbox: Option<&'a Outbox>,
    id: u64,
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        if self.session.state().input_requests.remove(&self.id).is_some() {
            let params = Object::default().with("requestId", Json::of(&self.id));
            self.session
                .send(self.outbox, jsonrpc::notification("notifications/cancelled", &params));
        }
    }
}

impl Session {
    /// Asks the client, and answers the server when it has replied. `outbox` is that of the call
    /// that caused the request, or the standalone one.
    pub fn ask(self: &Arc<Self>, input_request: InputRequest, outbox: Option<Arc<Outbox>>) {
        if let Some(missing) = input_request.missing(&self.state().token.capabilities) {
            return input_request.refuse(McpError::MissingCapability(missing).to_json());
        }
        let session = self.clone();
        let mut asking = Box::pin(async move {
            let parts: Vec<_> = input_request.parts().collect();
            let mut reply = input_request.reply;
            let asks = parts.into_iter().map(async |(key, method, params)| {
                Ok((key, session.request(&method, params, outbox.as_deref()).await?))
            });
            let answers: Answers = tokio::select! {
                answers = try_join_all(asks) => answers.map(Object::from_iter),
                () = reply.closed() => return,
            };
            let _ = reply.send(answers);
        });
        // The first poll is made here, or the reply of a call that fails meanwhile would overtake it.
        if asking.as_mut().now_or_never().is_none() {
            tokio::spawn(asking);
        }
    }

    async fn request(&self, method: &str, mut params: Object, outbox: Option<&Outbox>) -> Outcome {
        let id = self.router.peers().random_id();
        // Only the legacy era has this member, and there it is required.
        if params.string("mode").is_some_and(|mode| mode == "url") {
            params.set_default("elicitationId", Json::of(&id.to_string()));
        }
        let (answer, answered) = oneshot::channel();
        self.state().input_requests.insert(id, answer);
        let _pending = PendingRequest { session: self, outbox, id };
        let failure = |text| Err(jsonrpc::error(jsonrpc::INTERNAL_ERROR, text, None));
        let request = jsonrpc::request(&Json::of(&id), method, &params);
        if outbox.is_none_or(Outbox::is_over) {
            self.router.find_reader().await;
        }
        if !self.send(outbox, request) {
            return failure("the client has no stream open on which it could be asked");
        }
        answered.await.unwrap_or_else(|_| failure("the client ended its session"))
    }

    fn send(&self, outbox: Option<&Outbox>, message: Json) -> bool {
        if outbox.is_some_and(|outbox| std::ptr::eq(outbox, &*self.standalone)) {
            return self.router.push(message);
        }
        outbox.is_some_and(|outbox| outbox.push(message.clone()))
            || (self.router.is_read() && self.router.push(message))
    }

    /// Takes the client's answer to a request. An id that this session was not asked under is
    /// ignored.
    pub fn answer(&self, id: &Json, outcome: Outcome) {
        if let Some(waiting) = id.decode().and_then(|id| self.state().input_requests.remove(&id)) {
            let _ = waiting.send(outcome);
        }
    }
}
