//! Provides what these tests share: the tables of cases, and what a client does in either era.

use super::TOPOLOGY;
use crate::support::*;

/// Lists both eras of the protocol.
pub const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];
/// These kinds of client take streams.
pub const STREAMING: [Kind; 2] = [Kind::Legacy, Kind::Modern];
/// Lists each route, and what it puts before the names of `fx`.
pub const ROUTES: [(&str, &str); 2] = [("/mcp", "fx_"), ("/mcp/fx", "")];

/// This is the URI of the fixture's resource.
pub const README: &str = "fixture://readme";
/// This method asks the user for input.
pub const ELICIT: &str = "elicitation/create";
/// This method asks the client's model.
pub const SAMPLE: &str = "sampling/createMessage";
/// This method carries a log message.
pub const LOG: &str = "notifications/message";
/// This method reports progress.
pub const PROGRESS: &str = "notifications/progress";
/// This method announces that a resource has changed.
pub const UPDATED: &str = "notifications/resources/updated";
/// This method announces that the tools have changed.
pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

/// A gateway for alice and bob, with one server as `fx`.
pub struct TestEnv {
    pub gateway: Gateway,
    pub fixture: Fixture,
}

impl TestEnv {
    /// Starts a gateway before the fixture, with `settings` added to the server's entry.
    pub fn new(fixture: Fixture, settings: Value) -> Self {
        Self { gateway: TOPOLOGY.for_two_users(fixture.entry().with(settings)), fixture }
    }

    /// Starts a gateway before a stdio server of this era.
    pub fn on_a_pipe(era: Era) -> Self {
        Self::new(Fixture::new(Transport::Stdio, era), json!({}))
    }

    /// Connects a client on `/mcp` that is able to answer any question.
    #[track_caller]
    pub fn client(&self, user: &str, kind: Kind) -> Client {
        self.gateway.user(user).capabilities(all_capabilities()).connect(kind)
    }

    /// Starts a call, and returns once the server has it.
    #[track_caller]
    pub fn begin(&self, call: &Request) -> Exchange {
        let before = self.fixture.received("tools/call").len();
        let exchange = call.start();
        self.fixture.wait_for(before + 1, "tools/call");
        exchange
    }

    /// Gives the call that the server dropped.
    #[track_caller]
    pub fn wait_for_cancelled_call(&self) -> Value {
        eventually("the server drops a call", || self.cancelled_calls().pop())
    }

    /// Returns the calls that the server saw cancelled.
    pub fn cancelled_calls(&self) -> Vec<Value> {
        let call = |event| match event {
            Event::Cancelled { request } if request["method"] == "tools/call" => Some(request),
            _ => None,
        };
        self.fixture.events().into_iter().filter_map(call).collect()
    }
}

/// Returns the capabilities of a client that can answer any question.
pub fn all_capabilities() -> Value {
    json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {"listChanged": true}})
}

/// Runs the test on every kind of server, each with these kinds of client in turn.
pub fn across(kinds: &[Kind], script: Script, test: impl Fn(&TestEnv, Kind) + Sync) {
    each(TOPOLOGY.server_kinds(), |(transport, era)| {
        let test_env = TestEnv::new(Fixture::scripted(transport, era, script.clone()), json!({}));
        for &kind in kinds {
            each([(transport, era, kind)], |_| test(&test_env, kind));
        }
    });
}

/// Runs the test for both eras of client with every kind of server, each with a new gateway.
pub fn each_pair(settings: Value, test: impl Fn(&TestEnv, Kind) + Sync) {
    for kind in STREAMING {
        each(
            TOPOLOGY.server_kinds().into_iter().map(|server| (kind, server)),
            |(kind, (transport, era))| {
                test(&TestEnv::new(Fixture::new(transport, era), settings.clone()), kind);
            },
        );
    }
}

/// Returns what `initialize` or `server/discover` says.
#[track_caller]
pub fn introduction(client: &Client) -> Value {
    match client.kind {
        Kind::Modern => client.send("server/discover", json!({})).result(),
        Kind::Legacy | Kind::Bare => client.handshake.clone(),
    }
}

/// Adds to a request's `_meta`.
pub fn with_meta(request: Request, meta: Value) -> Request {
    request.edit(|message| *message = message.take().with(json!({"params": {"_meta": meta}})))
}

/// Sets a request's id.
pub fn with_id(request: Request, id: &str) -> Request {
    request.edit(|message| message["id"] = json!(id))
}

/// Returns a call that asks for progress, always by the same token.
pub fn tracked(client: &Client, tool: &str, arguments: Value) -> Request {
    with_meta(client.call_request(tool, arguments), json!({"progressToken": "token"}))
}

/// Returns a call that asks for logs from `level` up, in the way of the client's era.
#[track_caller]
pub fn logged(client: &Client, level: &str, tool: &str, arguments: Value) -> Request {
    let call = client.call_request(tool, arguments);
    if client.kind == Kind::Modern {
        return with_meta(call, json!({"io.modelcontextprotocol/logLevel": level}));
    }
    with_id(client.request("logging/setLevel", json!({"level": level})), "level").send().result();
    call
}

/// Cancels the request with the id 1, in the way of the client's era.
#[track_caller]
pub fn cancel(client: &Client, call: Exchange) {
    if client.kind == Kind::Legacy {
        client.notify("notifications/cancelled", json!({"requestId": 1})).assert_status(202);
    }
    drop(call);
}

/// Returns an accepted elicitation with this answer.
pub fn accept(answer: &str) -> Value {
    json!({"action": "accept", "content": {"answer": answer}})
}

/// Builds a modern client's retry of a call, with an answer to each question in its last result.
pub fn returning(
    call: &Request,
    asked: &Value,
    mut answer: impl FnMut(&Value) -> Value,
) -> Request {
    let questions = asked["inputRequests"].as_object().expect("questions").iter();
    let answers: Value = questions.map(|(key, question)| (key.clone(), answer(question))).collect();
    call.clone().edit(|message| {
        message["params"]["inputResponses"] = answers;
        message["params"]["requestState"] = asked["requestState"].clone();
    })
}

/// Sees a call through in either era. Gives the questions that came, and the last message.
#[track_caller]
pub fn converse(client: &Client, call: &Request, answer: &Value) -> (Vec<Value>, Value) {
    let (mut exchange, mut questions) = (call.start(), Vec::new());
    loop {
        let message = exchange.next_message().expect("an end to the call");
        if message["result"]["resultType"] == "input_required" {
            assert_eq!(client.kind, Kind::Modern, "got {message}");
            let noting = |question: &Value| {
                questions.push(question.clone());
                answer.clone()
            };
            exchange = returning(call, &message["result"], noting).start();
        } else if message["method"].is_null() {
            return (questions, message);
        } else if !message["id"].is_null() {
            assert_eq!(client.kind, Kind::Legacy, "got {message}");
            client.answer(&message, answer.clone()).assert_status(202);
            questions.push(message);
        }
    }
}

/// Returns what the fixture's `ask` says that it was told.
#[track_caller]
pub fn answers_in(last: &Value) -> Vec<Value> {
    let answers = last["result"]["structuredContent"]["answers"].as_array();
    answers.unwrap_or_else(|| panic!("expected answers, got {last}")).clone()
}

/// Checks that a call failed with no question put to its client, and for this reason.
#[track_caller]
pub fn assert_unasked(reply: &Reply, words: &str) {
    assert!(reply.messages.iter().all(|message| message["method"].is_null()), "{reply:?}");
    reply.assert_says(words);
}
