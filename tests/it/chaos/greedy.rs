//! Simulates a user who takes all that they can of one shared resource after another.

use std::io::{ErrorKind, Write};

use fastrand::Rng;
use tokio_util::sync::CancellationToken;

use super::fault_log::FaultLog;
use super::test_env::{BUDGET_BYTES, CONNECTIONS, GREEDY_USER, MAX_IN_FLIGHT, Server, TestEnv};
use super::verifier::{AllowedError, Call, Outcome};
use crate::support::*;

/// A body or result of this size is more than a socket's buffers take.
const LARGE_BYTES: usize = 6 << 20;

#[derive(Clone, Copy, Debug)]
enum Greed {
    HangingCalls,
    UnreadResults,
    UnfinishedUploads,
    ListeningStreams,
}

impl Greed {
    const ALL: [Self; 4] =
        [Self::HangingCalls, Self::UnreadResults, Self::UnfinishedUploads, Self::ListeningStreams];

    /// Returns a number of requests that cannot all fit.
    fn requests(self) -> usize {
        match self {
            Self::HangingCalls => MAX_IN_FLIGHT + 8,
            Self::UnreadResults | Self::UnfinishedUploads => BUDGET_BYTES / LARGE_BYTES + 2,
            Self::ListeningStreams => CONNECTIONS,
        }
    }
}

/// Exhausts each resource once, in random order, and holds it until the other users have been served.
pub fn run_round(test_env: &TestEnv, fault_log: &FaultLog, stop: &CancellationToken, mut rng: Rng) {
    let mut all = Greed::ALL;
    rng.shuffle(&mut all);
    let healthy: Vec<_> = test_env.servers.iter().filter(|server| server.healthy).collect();
    for greed in all.into_iter().take_while(|_| !stop.is_cancelled()) {
        let server = rng.choice(&healthy).unwrap();
        test_env.fault_turns.take(|| {
            fault_log.faults.lock().push(format!("{greed:?} {}", server.name));
            let held: Vec<_> =
                (0..greed.requests()).map(|_| start(test_env, server, greed)).collect();
            // Results from an HTTP server wait for room and do not fail, so only a further call shows
            // that the budget is spent.
            let is_refused = || {
                matches!(greed, Greed::UnreadResults)
                    && call_request(test_env, server, "echo").send().status == 503
            };
            eventually(&format!("one of the {greed:?} is refused or shed"), || {
                stop.is_cancelled()
                    || held.iter().any(|exchange| was_stopped(exchange, greed))
                    || is_refused()
            });
            test_env.wait_for_answers(stop);
        });
    }
}

/// Builds a call, and records that it may or may not run.
fn call_request(test_env: &TestEnv, server: &Server, tool: &str) -> Request {
    let caller = test_env.gateway().user(GREEDY_USER);
    let (nonce, allowed_error) = (test_env.ledger.nonce(), AllowedError::None);
    let arguments = json!({"nonce": nonce, "bytes": LARGE_BYTES});
    let call = Call { id: json!(1), server: server.name.clone(), nonce, allowed_error };
    test_env.ledger.note_call(GREEDY_USER, &call, Outcome::Unknown, false);
    // Only a modern client's call ends when it leaves.
    caller.connect(Kind::Modern).call_request(&format!("{}_{tool}", server.name), arguments)
}

/// Sends one request, and does not wait for its reply.
fn start(test_env: &TestEnv, server: &Server, greed: Greed) -> Exchange {
    let caller = test_env.gateway().user(GREEDY_USER);
    let call = |tool| call_request(test_env, server, tool);
    match greed {
        Greed::HangingCalls => call("hang").start_without(0),
        Greed::UnreadResults => call("sized").start_without(0),
        Greed::UnfinishedUploads => {
            test_env.ledger.note_doubtful_request(GREEDY_USER);
            caller
                .http("POST", "/v1/chat/completions")
                .body(vec![b' '; LARGE_BYTES])
                .start_without(1)
        }
        Greed::ListeningStreams => {
            test_env.ledger.note_doubtful_request(GREEDY_USER);
            let filter = json!({"notifications": {"toolsListChanged": true}});
            caller.connect(Kind::Modern).request("subscriptions/listen", filter).start_without(0)
        }
    }
}

/// Returns whether the gateway has answered with an error or closed the connection. It takes no bytes.
fn was_stopped(exchange: &Exchange, greed: Greed) -> bool {
    let (mut socket, mut start) = (exchange.socket(), [0; 1024]);
    socket.set_nonblocking(true).unwrap();
    match socket.peek(&mut start) {
        Ok(0) => true,
        Ok(length) if String::from_utf8_lossy(&start[..length]).contains(r#""error":"#) => true,
        // A close waits behind the unread bytes, so only a write reveals it. HTTP allows empty lines
        // between requests.
        Ok(_) => matches!(greed, Greed::UnreadResults) && socket.write(b"\r\n").is_err(),
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}
