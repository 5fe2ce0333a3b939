//! Simulates one client from connection to disconnection. Whatever it hears goes before the judge.

use std::iter;
use std::sync::atomic::Ordering;

use fastrand::Rng;

use super::judge::{Call, Excuse, Fate, is_news, is_reply, judge};
use super::stage::{Server, Stage, USERS};
use crate::support::*;

/// The kind of client that is simulated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    Modern,
    Legacy,
    Bare,
    /// It uses the HTTP+SSE transport of 2024-11-05.
    OldSse,
}

impl Manner {
    /// Lists every kind of client.
    pub const ALL: [Self; 4] = [Self::Modern, Self::Legacy, Self::Bare, Self::OldSse];
}

/// Only this user hangs up before there is any sign of a request, so the others' counters are exact.
const HASTY: &str = USERS[2];

/// A simulated client that makes random calls and checks what it receives.
pub struct Actor<'a> {
    stage: &'a Stage,
    user: &'static str,
    manner: Manner,
    client: Client,
    /// This stream carries announcements, and on HTTP+SSE it carries everything.
    standing: Option<Exchange>,
    /// This connection is used again.
    kept: Option<Exchange>,
}

/// These methods connect and disconnect.
impl<'a> Actor<'a> {
    /// Connects a client as this user.
    pub fn arrive(stage: &'a Stage, user: &'static str, manner: Manner) -> Self {
        let capabilities = json!({"elicitation": {}});
        let caller = stage.gateway.user(user).capabilities(capabilities.clone());
        let (client, standing) = match manner {
            Manner::Bare => (caller.connect(Kind::Bare), None),
            Manner::Modern | Manner::Legacy => {
                let kind = if manner == Manner::Modern { Kind::Modern } else { Kind::Legacy };
                let client = caller.connect(kind);
                (client.clone(), Some(client.listen(&[])))
            }
            Manner::OldSse => {
                let mut events = caller.http("GET", "/sse").start();
                let client = caller.at(&events.next_event().unwrap().data).connect(Kind::Bare);
                let hello = json!({"protocolVersion": "2024-11-05", "capabilities": capabilities});
                client.send("initialize", hello).assert_status(202);
                assert!(read(&mut events, is_reply).last().unwrap()["result"].is_object());
                (client, Some(events))
            }
        };
        if manner != Manner::Bare {
            stage.books.note_request(user);
        }
        Self { stage, user, manner, client, standing, kept: None }
    }

    /// Disconnects, and checks that nothing of any call is left on the standalone stream.
    pub fn leave(mut self) {
        let left = match self.manner {
            Manner::Modern | Manner::Bare => return,
            Manner::Legacy => {
                assert!(self.client.http("DELETE").send().status < 300);
                self.standing.unwrap().finish().messages
            }
            Manner::OldSse => {
                self.client.post(json!({"jsonrpc": "2.0", "id": "bye", "method": "ping"})).send();
                self.stage.books.note_request(self.user);
                let mut left = read(self.standing.as_mut().unwrap(), |it| it["id"] == "bye");
                left.pop();
                left
            }
        };
        assert!(left.iter().all(is_news), "strays on the standing stream: {left:?}");
    }
}

/// These methods are the client's actions.
impl Actor<'_> {
    /// Performs one random action.
    pub fn act(&mut self, dice: &mut Rng) {
        let stage = self.stage;
        let server = dice.choice(&stage.servers).unwrap();
        let talks = self.manner != Manner::Bare;
        match dice.u8(..12) {
            0 => self.chat(),
            1 if self.manner != Manner::Modern => {
                let servers = [server, dice.choice(&stage.servers).unwrap(), server];
                self.batch(&servers, "progress", json!({}));
            }
            // A suffering server may ask so late that the gateway has forgotten whose call it was.
            2 | 3 if talks && (server.healthy || !server.asks_blindly()) => self.converse(server),
            4 if talks => self.give_up(server),
            5 if self.manner == Manner::Legacy => self.resume(server),
            6 if self.user == HASTY && self.manner != Manner::OldSse && !server.healthy => {
                self.vanish(server);
            }
            7 => self.call(server, "progress", json!({"everyMs": 1})),
            8 | 9 => self.call(server, "sleep", json!({"ms": dice.u8(..30)})),
            _ => self.call(server, "echo", json!({})),
        }
    }

    /// Calls a tool and checks the response.
    pub fn call(&mut self, server: &Server, tool: &str, arguments: Value) {
        let (call, request) = self.prepare(json!(1), server, tool, arguments);
        let heard = self.send(&request, 1);
        self.settle(&[call], &heard, false);
    }

    /// Calls a tool on each of the servers in one batch, and checks the responses.
    pub fn batch(&mut self, servers: &[&Server], tool: &str, arguments: Value) {
        let prepare = |(id, server): (usize, &&Server)| {
            let (call, request) = self.prepare(json!(id), server, tool, arguments.clone());
            (call, request.text())
        };
        let (calls, texts): (Vec<_>, Vec<_>) = servers.iter().enumerate().map(prepare).unzip();
        let request = self.client.http("POST").body(format!("[{}]", texts.join(",")));
        let heard = self.send(&request, calls.len());
        self.settle(&calls, &heard, false);
    }

    fn converse(&mut self, server: &Server) {
        let (mut call, request) = self.prepare(json!(1), server, "ask", json!({}));
        if server.asks_blindly() {
            call.excuse = Excuse::SharedPipe;
        }
        let answer = json!({"action": "accept", "content": {"answer": call.nonce}});
        let (call, client) = ([call], self.client.clone());
        let mut exchange = self.start(&request);
        let stream = exchange.as_mut().or(self.standing.as_mut()).unwrap();
        let mut heard = read(stream, |message| !is_news(message));
        let last = heard.last().cloned().unwrap_or_default();
        if !is_reply(&last) {
            client.answer(&last, answer.clone()).assert_status(202);
            heard.extend(read(stream, is_reply));
        }
        heard.extend(exchange.into_iter().flat_map(|mut rest| rest.finish().messages));
        self.settle(&call, &heard, false);

        let Some(questions) = last["result"]["inputRequests"].as_object() else { return };
        let answers: Value = questions.keys().map(|key| (key.clone(), answer.clone())).collect();
        let returning = request.edit(|message| {
            message["params"]["inputResponses"] = answers;
            message["params"]["requestState"] = last["result"]["requestState"].clone();
        });
        let heard = self.send(&returning, 1);
        if server.era == Era::Modern {
            return self.settle(&call, &heard, false);
        }
        // The call was held open, and is not sent to its server again. It may have expired meanwhile.
        self.stage.books.note_request(self.user);
        if server.healthy || heard[0]["error"]["code"] != -32602 {
            self.verdict(&call, &heard, false);
        }
    }

    /// Cancels a call that is under way, or drops its connection.
    fn give_up(&mut self, server: &Server) {
        let (call, request) = self.prepare(json!(1), server, "progress", json!({"endGate": "no"}));
        let mut exchange = self.start(&request);
        let stream = exchange.as_mut().or(self.standing.as_mut()).unwrap();
        let mut heard = read(stream, |message| !is_news(message));
        if self.manner == Manner::Legacy {
            self.client.notify("notifications/cancelled", json!({"requestId": 1}));
            heard.extend(stream.finish().messages);
        }
        self.settle(&[call], &heard, true);
        if self.manner == Manner::OldSse {
            *self = Self::arrive(self.stage, self.user, self.manner);
        }
    }

    /// Drops a call's connection, and comes back for the rest.
    fn resume(&mut self, server: &Server) {
        let (call, request) = self.prepare(json!(1), server, "progress", json!({"everyMs": 5}));
        let mut broken = request.start();
        let heard = if broken.header("content-type") == Some("application/json") {
            broken.finish().messages
        } else {
            let mut events = iter::from_fn(|| broken.next_event());
            let first = events.find(|event| event.message().is_some()).unwrap();
            drop(broken);
            let again = self.client.http("GET").header("last-event-id", first.id.as_ref().unwrap());
            first.message().into_iter().chain(again.send().messages).collect()
        };
        self.settle(&[call], &heard, false);
    }

    fn vanish(&mut self, server: &Server) {
        // A legacy call goes on without its client, and keeps its id.
        let id = json!(self.stage.books.nonce());
        let (call, request) = self.prepare(id, server, "sleep", json!({"ms": 10}));
        drop(request.start());
        self.stage.books.note_call(self.user, &call, Fate::Unknown, false);
    }

    fn chat(&mut self) {
        let nonce = self.stage.books.nonce();
        let body = json!({"model": "p/m", "messages": [{"role": "user", "content": nonce}]});
        let request = self.stage.gateway.user(self.user).http("POST", "/v1/chat/completions");
        let reply = self.exchange(&request.body(body.to_string()));
        assert_eq!(reply.ok()["choices"][0]["message"]["content"], nonce);
        self.stage.books.note_chat(self.user, nonce);
    }
}

/// These methods are the steps of a call.
impl Actor<'_> {
    fn prepare(&self, id: Value, server: &Server, tool: &str, arguments: Value) -> (Call, Request) {
        let nonce = self.stage.books.nonce();
        let arguments = arguments.with(json!({"text": nonce, "nonce": nonce}));
        let request = self.client.call_request(&format!("{}_{tool}", server.name), arguments);
        let marks = json!({"id": id, "params": {"_meta": {"progressToken": id}}});
        let excuse = if server.healthy { Excuse::None } else { Excuse::SufferingServer };
        let call = Call { id, server: server.name.clone(), nonce, excuse };
        (call, request.edit(|message| *message = message.take().with(marks)))
    }

    fn exchange(&mut self, request: &Request) -> Reply {
        match &mut self.kept {
            Some(kept) => kept.then(request).expect("a whole response"),
            None => self.kept.insert(request.start()).finish(),
        }
    }

    /// Sends a request and returns its exchange, or `None` if the answer comes on the standalone stream.
    fn start(&mut self, request: &Request) -> Option<Exchange> {
        if self.manner != Manner::OldSse {
            return Some(request.start());
        }
        self.exchange(request).assert_status(202);
        None
    }

    fn send(&mut self, request: &Request, replies: usize) -> Vec<Value> {
        let reply = self.exchange(request);
        if self.manner == Manner::OldSse {
            reply.assert_status(202);
            let events = self.standing.as_mut().unwrap();
            return (0..replies).flat_map(|_| read(events, is_reply)).collect();
        }
        match &reply.messages[..] {
            [Value::Array(batch)] => batch.clone(),
            _ => reply.messages,
        }
    }

    fn verdict(&self, calls: &[Call], heard: &[Value], gave_up: bool) -> Vec<Fate> {
        judge(calls, heard, gave_up).unwrap_or_else(|wrong| {
            let heard: Value = heard.iter().filter(|it| !is_news(it)).cloned().collect();
            panic!("{wrong}: {calls:?} heard {heard}")
        })
    }

    fn settle(&self, calls: &[Call], heard: &[Value], gave_up: bool) {
        for (call, fate) in calls.iter().zip(self.verdict(calls, heard, gave_up)) {
            let server = self.stage.server(&call.server);
            self.stage.books.note_call(
                self.user,
                call,
                fate,
                server.healthy || fate != Fate::Failed,
            );
            let tally = if fate == Fate::Failed { &server.failed } else { &server.answered };
            tally.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Returns the messages up to the first that is `last`, or to the end.
fn read(stream: &mut Exchange, last: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut heard = Vec::new();
    while !heard.last().is_some_and(&last)
        && let Some(message) = stream.next_message()
    {
        heard.push(message);
    }
    heard
}
