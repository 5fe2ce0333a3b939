//! Tests restarts and reloads while clients of every kind keep calling. Not one call may fail.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tokio_util::sync::CancellationToken;

use super::*;

const USERS: [&str; 2] = ["alice", "bob"];
const ROUNDS: usize = 20;

/// These servers keep state: a process, one that holds a lock, and a session for each user.
const SERVERS: [(Transport, &[Quirk]); 4] = [
    (Transport::Stdio, &[]),
    (Transport::Stdio, &[Quirk::HoldsLock]),
    (Transport::Http, &[]),
    (Transport::Sse, &[]),
];

fn fixture(transport: Transport, quirks: &[Quirk]) -> Fixture {
    let script = Script { quirks: quirks.to_vec(), ..Script::default() };
    Fixture::scripted(transport, Era::Legacy, script.quirk(Quirk::Unrecorded))
}

/// Makes the change `ROUNDS` times. Each client is always in a call, and ends one after each change.
fn change_under_load(gateway: &Gateway, mut change: impl FnMut(usize)) {
    let clients = USERS.map(|name| Kind::ALL.map(|kind| gateway.user(name).connect(kind))).concat();
    let ended: Vec<_> = clients.iter().map(|_| AtomicUsize::new(0)).collect();
    let (over, failures) = (CancellationToken::new(), parking_lot::Mutex::new(Vec::new()));
    let keep_calling = |number: usize| {
        while !over.is_cancelled() {
            let text = format!("{number}/{}", ended[number].load(Ordering::Relaxed));
            let reply = clients[number].call("fx_sleep", json!({"ms": 30, "text": text}));
            if !reply.has_result() || reply.text() != text {
                failures.lock().push(format!("{reply:?}"));
            }
            ended[number].fetch_add(1, Ordering::Relaxed);
        }
    };
    let let_each_end_a_call = || {
        let before: Vec<_> = ended.iter().map(|count| count.load(Ordering::Relaxed)).collect();
        eventually("every client has ended a call", || {
            ended.iter().zip(&before).all(|(count, before)| count.load(Ordering::Relaxed) > *before)
        });
    };
    thread::scope(|scope| {
        let _over = over.clone().drop_guard();
        for number in 0..clients.len() {
            scope.spawn(move || keep_calling(number));
        }
        let_each_end_a_call();
        for round in 1..=ROUNDS {
            change(round);
            let_each_end_a_call();
        }
    });
    assert_eq!(*failures.lock(), Vec::<String>::new());
}

/// Checks that a user's calls now go to another process or session than when it was last asked.
fn moves(gateway: &Gateway) -> impl FnMut() {
    let client = gateway.user(USERS[0]).connect(Kind::Legacy);
    let place = move || ["pid", "session"].map(|key| whoami(&client)[key].take());
    let mut last = place();
    move || assert_ne!(std::mem::replace(&mut last, place()), last)
}

#[test]
fn twenty_restarts_fail_no_call() {
    each(SERVERS, |(transport, quirks)| {
        let fixture = fixture(transport, quirks);
        let gateway = Gateway::ready(for_users(fixture.entry(), &USERS));
        let mut assert_moved = moves(&gateway);
        change_under_load(&gateway, |round| {
            assert_eq!(order(&gateway, "restart").send().ok()["restarts"], round);
            assert_moved();
        });
        wait_for_running(&fixture, 1);
    });
}

#[test]
fn twenty_reloads_fail_no_call() {
    each(SERVERS, |(transport, quirks)| {
        let fixture = fixture(transport, quirks);
        let gateway = Gateway::ready(for_users(fixture.entry(), &USERS));
        let mut assert_moved = moves(&gateway);
        change_under_load(&gateway, |round| {
            let place = if transport == Transport::Stdio { "env" } else { "headers" };
            let entry = fixture.entry().with(json!({place: {"ROUND": round.to_string()}}));
            reload(&gateway, &for_users(entry, &USERS));
            assert_moved();
        });
        wait_for_running(&fixture, 1);
    });
}
