//! Simulates one client from connection to disconnection. Everything that it receives is verified.

use std::iter;
use std::sync::atomic::Ordering;

use fastrand::Rng;

use super::test_env::{Server, TestEnv, USERS};
use super::verifier::{
    AllowedError, Call, Outcome, is_broadcast, is_refused_by_shutdown, is_reply, verify,
};
use crate::support::*;

/// The kind of client that is simulated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientKind {
    Modern,
    Legacy,
    Bare,
    /// It uses the HTTP+SSE transport of 2024-11-05.
    OldSse,
}

impl ClientKind {
    /// Lists every kind of client.
    pub const ALL: [Self; 4] = [Self::Modern, Self::Legacy, Self::Bare, Self::OldSse];
}

/// The only user who hangs up before there is any sign of a request, so the others' counters are exact.
const ABORTING_USER: &str = USERS[2];

/// A simulated client that makes random calls and checks what it receives.
pub struct SimulatedClient<'a> {
    test_env: &'a TestEnv,
    user: &'static str,
    client_kind: ClientKind,
    client: Client,
    /// This stream carries announcements, and on HTTP+SSE it carries everything.
    standalone: Option<Exchange>,
    /// This connection is used again.
    kept: Option<Exchange>,
    /// The number of the gateway's launch that its connections go to.
    launch: usize,
    /// Holds the ids of the questions that it has been asked.
    questions: Vec<Value>,
}

/// These methods connect and disconnect.
impl<'a> SimulatedClient<'a> {
    /// Connects a client as this user.
    pub fn connect(test_env: &'a TestEnv, user: &'static str, client_kind: ClientKind) -> Self {
        let capabilities = json!({"elicitation": {}});
        let caller = test_env.gateway().user(user).capabilities(capabilities.clone());
        let (client, standalone) = match client_kind {
            ClientKind::Bare => (caller.connect(Kind::Bare), None),
            ClientKind::Modern | ClientKind::Legacy => {
                let kind =
                    if client_kind == ClientKind::Modern { Kind::Modern } else { Kind::Legacy };
                let client = caller.connect(kind);
                (client.clone(), Some(client.listen(&[])))
            }
            ClientKind::OldSse => {
                let mut events = caller.http("GET", "/sse").start();
                let client = caller.at(&events.next_event().unwrap().data).connect(Kind::Bare);
                let hello = json!({"protocolVersion": "2024-11-05", "capabilities": capabilities});
                client.send("initialize", hello).assert_status(202);
                assert!(read(&mut events, is_reply).last().unwrap()["result"].is_object());
                (client, Some(events))
            }
        };
        if client_kind != ClientKind::Bare {
            test_env.ledger.note_request(user);
        }
        let launch = test_env.launch.lock().number;
        Self {
            test_env,
            user,
            client_kind,
            client,
            standalone,
            kept: None,
            launch,
            questions: Vec::new(),
        }
    }

    /// Connects again if the gateway has restarted. A legacy client keeps its session, and one on HTTP+SSE
    /// cannot, as its session is its stream.
    fn follow_restart(&mut self) {
        let launch = self.test_env.launch.lock().number;
        if launch == self.launch {
            return;
        }
        if self.client_kind == ClientKind::Legacy {
            (self.standalone, self.kept, self.launch) =
                (Some(self.client.listen(&[])), None, launch);
        } else {
            *self = Self::connect(self.test_env, self.user, self.client_kind);
        }
    }

    /// Disconnects, and checks that nothing of any call is left on the standalone stream.
    pub fn disconnect(mut self) {
        self.follow_restart();
        let left = match self.client_kind {
            ClientKind::Modern | ClientKind::Bare => return,
            ClientKind::Legacy => {
                assert!(self.client.http("DELETE").send().status < 300);
                self.standalone.unwrap().finish().messages
            }
            ClientKind::OldSse => {
                self.client.post(json!({"jsonrpc": "2.0", "id": "bye", "method": "ping"})).send();
                self.test_env.ledger.note_request(self.user);
                let mut left = read(self.standalone.as_mut().unwrap(), |it| it["id"] == "bye");
                left.pop();
                left
            }
        };
        let is_expected = |message| is_aside(message, &self.questions);
        assert!(left.iter().all(is_expected), "strays on the standing stream: {left:?}");
    }
}

/// These methods are the client's actions.
impl SimulatedClient<'_> {
    /// Performs one random action.
    pub fn act(&mut self, rng: &mut Rng) {
        self.follow_restart();
        let test_env = self.test_env;
        let server = rng.choice(&test_env.servers).unwrap();
        let has_stream = self.client_kind != ClientKind::Bare;
        match rng.u8(..12) {
            0 => self.chat(),
            1 if self.client_kind != ClientKind::Modern => {
                let servers = [server, rng.choice(&test_env.servers).unwrap(), server];
                self.batch(&servers, "progress", json!({}));
            }
            // A faulty server may ask so late that the gateway has forgotten whose call it was.
            2 | 3 if has_stream && (server.healthy || !server.has_unattributed_requests()) => {
                self.converse(server)
            }
            4 if has_stream => self.give_up(server),
            5 if self.client_kind == ClientKind::Legacy => self.resume(server),
            6 if self.user == ABORTING_USER
                && self.client_kind != ClientKind::OldSse
                && !server.healthy =>
            {
                self.abort(server);
            }
            7 => self.call(server, "progress", json!({"everyMs": 1})),
            8 | 9 => self.call(server, "sleep", json!({"ms": rng.u8(..30)})),
            _ => self.call(server, "echo", json!({})),
        }
    }

    /// Calls a tool and checks the response.
    pub fn call(&mut self, server: &Server, tool: &str, arguments: Value) {
        let (call, request) = self.prepare(json!(1), server, tool, arguments);
        let received = self.send(&request, 1);
        self.settle(&[call], &received, false);
    }

    /// Calls a tool on each of the servers in one batch, and checks the responses.
    pub fn batch(&mut self, servers: &[&Server], tool: &str, arguments: Value) {
        let prepare = |(id, server): (usize, &&Server)| {
            let (call, request) = self.prepare(json!(id), server, tool, arguments.clone());
            (call, request.text())
        };
        let (calls, texts): (Vec<_>, Vec<_>) = servers.iter().enumerate().map(prepare).unzip();
        let request = self.client.http("POST").body(format!("[{}]", texts.join(",")));
        let received = self.send(&request, calls.len());
        self.settle(&calls, &received, false);
    }

    fn converse(&mut self, server: &Server) {
        let (mut call, request) = self.prepare(json!(1), server, "ask", json!({}));
        if server.has_unattributed_requests() {
            call.allowed_error = AllowedError::SharedPipe;
        }
        let answer = json!({"action": "accept", "content": {"answer": call.nonce}});
        let (call, client) = ([call], self.client.clone());
        let mut exchange = self.start(&request);
        let stream = exchange.as_mut().or(self.standalone.as_mut()).unwrap();
        let mut received = read(stream, |message| !is_aside(message, &self.questions));
        let last = received.last().cloned().unwrap_or_default();
        if !is_reply(&last) {
            self.questions.push(last["id"].clone());
            client.answer(&last, answer.clone()).assert_status(202);
            received.extend(read(stream, is_reply));
        }
        received.extend(exchange.into_iter().flat_map(|mut rest| rest.finish().messages));
        self.settle(&call, &received, false);

        let Some(questions) = last["result"]["inputRequests"].as_object() else { return };
        let answers: Value = questions.keys().map(|key| (key.clone(), answer.clone())).collect();
        let returning = request.edit(|message| {
            message["params"]["inputResponses"] = answers;
            message["params"]["requestState"] = last["result"]["requestState"].clone();
        });
        let received = self.send(&returning, 1);
        if server.era == Era::Modern {
            return self.settle(&call, &received, false);
        }
        // The call was held open, and is not sent to its server again. It may have expired meanwhile.
        self.test_env.ledger.note_request(self.user);
        if server.healthy || received[0]["error"]["code"] != -32602 {
            self.verdict(&call, &received, false);
        }
    }

    /// Cancels a call that is under way, or drops its connection.
    fn give_up(&mut self, server: &Server) {
        let (call, request) = self.prepare(json!(1), server, "progress", json!({"endGate": "no"}));
        let mut exchange = self.start(&request);
        let stream = exchange.as_mut().or(self.standalone.as_mut()).unwrap();
        let mut received = read(stream, |message| !is_aside(message, &self.questions));
        if self.client_kind == ClientKind::Legacy {
            self.client.notify("notifications/cancelled", json!({"requestId": 1}));
            received.extend(stream.finish().messages);
        }
        self.settle(&[call], &received, true);
        if self.client_kind == ClientKind::OldSse {
            *self = Self::connect(self.test_env, self.user, self.client_kind);
        }
    }

    /// Drops a call's connection, and comes back for the rest.
    fn resume(&mut self, server: &Server) {
        let (call, request) = self.prepare(json!(1), server, "progress", json!({"everyMs": 5}));
        let mut broken = request.start();
        let received = if broken.header("content-type") == Some("application/json") {
            broken.finish().messages
        } else {
            let mut events = iter::from_fn(|| broken.next_event());
            let first = events.find(|event| event.message().is_some()).unwrap();
            drop(broken);
            let again = self.client.http("GET").header("last-event-id", first.id.as_ref().unwrap());
            first.message().into_iter().chain(again.send().messages).collect()
        };
        self.settle(&[call], &received, false);
    }

    fn abort(&mut self, server: &Server) {
        // A legacy call goes on without its client, and keeps its id.
        let id = json!(self.test_env.ledger.nonce());
        let (call, request) = self.prepare(id, server, "sleep", json!({"ms": 10}));
        drop(request.start());
        self.test_env.ledger.note_call(self.user, &call, Outcome::Unknown, false);
    }

    fn chat(&mut self) {
        let nonce = self.test_env.ledger.nonce();
        let body = json!({"model": "p/m", "messages": [{"role": "user", "content": nonce}]});
        let request = self.test_env.gateway().user(self.user).http("POST", "/v1/chat/completions");
        let reply = self.exchange(&request.body(body.to_string()));
        assert_eq!(reply.ok()["choices"][0]["message"]["content"], nonce);
        self.test_env.ledger.note_chat(self.user, nonce);
    }
}

/// These methods are the steps of a call.
impl SimulatedClient<'_> {
    fn prepare(&self, id: Value, server: &Server, tool: &str, arguments: Value) -> (Call, Request) {
        let nonce = self.test_env.ledger.nonce();
        let arguments = arguments.with(json!({"text": nonce, "nonce": nonce}));
        let request = self.client.call_request(&format!("{}_{tool}", server.name), arguments);
        let ids = json!({"id": id, "params": {"_meta": {"progressToken": id}}});
        let allowed_error =
            if server.healthy { AllowedError::None } else { AllowedError::FaultyServer };
        let call = Call { id, server: server.name.clone(), nonce, allowed_error };
        (call, request.edit(|message| *message = message.take().with(ids)))
    }

    fn exchange(&mut self, request: &Request) -> Reply {
        let reply = match &mut self.kept {
            Some(kept) => kept.then(request).expect("a whole response"),
            None => self.kept.insert(request.start()).finish(),
        };
        if reply.header("connection") == Some("close") {
            assert!(self.test_env.launch.lock().is_draining, "a kept connection closes: {reply:?}");
            self.kept = None;
        }
        reply
    }

    /// Sends a request and returns its exchange, or `None` if the answer comes on the standalone stream.
    fn start(&mut self, request: &Request) -> Option<Exchange> {
        if self.client_kind != ClientKind::OldSse {
            return Some(request.start());
        }
        self.exchange(request).assert_status(202);
        None
    }

    fn send(&mut self, request: &Request, replies: usize) -> Vec<Value> {
        let reply = self.exchange(request);
        if self.client_kind == ClientKind::OldSse {
            reply.assert_status(202);
            let events = self.standalone.as_mut().unwrap();
            return (0..replies).flat_map(|_| read(events, is_reply)).collect();
        }
        match &reply.messages[..] {
            [Value::Array(batch)] => batch.clone(),
            _ => reply.messages,
        }
    }

    fn verdict(&self, calls: &[Call], received: &[Value], gave_up: bool) -> Vec<Outcome> {
        let mut calls = calls.to_vec();
        if self.test_env.launch.lock().is_draining {
            for call in &mut calls {
                if received.iter().any(|it| it["id"] == call.id && is_refused_by_shutdown(it)) {
                    call.allowed_error = AllowedError::Shutdown;
                }
            }
        }
        let received: Vec<_> =
            received.iter().filter(|it| !is_aside(it, &self.questions)).cloned().collect();
        verify(&calls, &received, gave_up)
            .unwrap_or_else(|wrong| panic!("{wrong}: {calls:?} heard {}", json!(received)))
    }

    fn settle(&self, calls: &[Call], received: &[Value], gave_up: bool) {
        for (call, outcome) in calls.iter().zip(self.verdict(calls, received, gave_up)) {
            let server = self.test_env.server(&call.server);
            let may_not_have_run = !server.healthy || received.iter().any(is_refused_by_shutdown);
            let ran = outcome != Outcome::Failed || !may_not_have_run;
            self.test_env.ledger.note_call(self.user, call, outcome, ran);
            let counter =
                if outcome == Outcome::Failed { &server.failed } else { &server.answered };
            counter.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Returns whether a message is a broadcast, or withdraws one of these questions because its call ended
/// before the answer came.
fn is_aside(message: &Value, questions: &[Value]) -> bool {
    is_broadcast(message)
        || message["method"] == "notifications/cancelled"
            && questions.contains(&message["params"]["requestId"])
}

/// Returns the messages up to the first that is `last`, or to the end.
fn read(stream: &mut Exchange, last: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut received = Vec::new();
    while !received.last().is_some_and(&last)
        && let Some(message) = stream.next_message()
    {
        received.push(message);
    }
    received
}
