//! Stops or kills the gateway with calls in flight, and starts it again.

use super::test_env::{Launch, Server, TestEnv, USERS};
use super::verifier::{AllowedError, Call, Outcome, verify};
use crate::support::*;

const USER: &str = USERS[0];

/// A call that a healthy server has begun, and holds until its gate opens.
struct HeldCall<'a> {
    server: &'a Server,
    call: Call,
    exchange: Exchange,
}

impl<'a> HeldCall<'a> {
    fn start(test_env: &TestEnv, client: &Client, server: &'a Server) -> Self {
        let nonce = test_env.ledger.nonce();
        let arguments = json!({"text": nonce, "nonce": nonce, "endGate": nonce});
        let request = client.call_request(&format!("{}_echo", server.name), arguments);
        let exchange = request.edit(|message| message["id"] = json!(nonce)).start();
        let ran = Event::Ran { nonce: nonce.clone(), with_answers: false };
        eventually("a held call runs", || server.fixture.lock().events().contains(&ran));
        let (id, allowed_error) = (json!(nonce), AllowedError::None);
        let call = Call { id, server: server.name.clone(), nonce, allowed_error };
        test_env.ledger.note_call(USER, &call, Outcome::Answered, true);
        Self { server, call, exchange }
    }

    fn release(&self) {
        self.server.fixture.lock().open_gate(&self.call.nonce);
    }

    fn assert_answered(mut self) {
        self.release();
        let reply = self.exchange.finish();
        let outcomes = verify(&[self.call], &reply.messages, false);
        assert_eq!(outcomes, Ok(vec![Outcome::Answered]), "{reply:?}");
    }
}

/// Ends the gateway by the signal and launches it again. A session has a call in flight on each healthy
/// server, which SIGTERM must let finish and SIGKILL must not make run twice. The session must then still work.
pub fn restart(test_env: &TestEnv, signal: Signal) {
    let _no_faults = test_env.fault_turns.pause();
    let session = test_env.gateway().user(USER).connect(Kind::Legacy);
    test_env.ledger.note_request(USER);
    let hold_calls = || -> Vec<_> {
        let healthy = test_env.servers.iter().filter(|server| server.healthy);
        healthy.map(|server| HeldCall::start(test_env, &session, server)).collect()
    };
    let held = hold_calls();

    let is_graceful = signal == Signal::TERM;
    if is_graceful {
        // The held calls keep the gateway draining, and the clients go on calling it meanwhile.
        test_env.launch.lock().is_draining = true;
        test_env.gateway().signal(signal);
        eventually("the gateway drains", || {
            test_env.gateway().keyless().get("/readyz").status == 503
        });
    }
    let _no_calls = test_env.client_turns.pause();
    test_env.ledger.check_usage(&test_env.gateway().usage());
    let on_stdio = test_env.servers.iter().filter(|server| server.transport == Transport::Stdio);
    if is_graceful {
        held.into_iter().for_each(HeldCall::assert_answered);
        assert!(test_env.gateway_mut().wait_for_exit().success());
    } else {
        test_env.gateway_mut().stop(signal);
        held.iter().for_each(HeldCall::release);
    }
    for server in on_stdio {
        let ended = || server.fixture.lock().running().is_empty();
        eventually(&format!("the processes of {} have ended", server.name), ended);
    }

    test_env.gateway_mut().launch();
    let usage = test_env.gateway().usage();
    let mut launch = test_env.launch.lock();
    if is_graceful {
        test_env.ledger.check_usage(&usage);
    } else {
        test_env.ledger.accept_loss(&launch.usage, &usage);
    }
    *launch = Launch { number: launch.number + 1, is_draining: false, usage };
    drop(launch);
    hold_calls().into_iter().for_each(HeldCall::assert_answered);
}
