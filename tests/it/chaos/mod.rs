//! Tests that every kind of client can keep calling while servers are killed, frozen, flooded, cut off,
//! restarted and reloaded, while a greedy user takes all that they can, and across restarts of the gateway.
//! It reads Linux's `/proc`.
//!
//! `CHAOS_SEED` fixes what each client and each fault injector does, though not how they interleave.
//! `CHAOS_ROUNDS` is how often each server gets each of its faults, after one round to warm up, and how
//! often the gateway is then stopped and killed.

mod audit;
mod client;
mod fault_injector;
mod fault_log;
mod greedy;
mod heap;
mod ledger;
mod restart;
mod test_env;
mod verifier;

use std::thread;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::client::{ClientKind, SimulatedClient};
use self::fault_injector::FaultInjector;
use self::fault_log::FaultLog;
use self::test_env::{TestEnv, USERS};
use crate::support::*;

/// The heap may grow this much for the servers' logs, which take a few rounds to fill, a log buffer of
/// sled's, and the error of sampling. Ten rounds make about 14,000 calls and 250 reloads, so it is 225
/// bytes a call.
const MEMORY_ALLOWANCE: usize = 3 << 20;

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect(name))
}

/// Keeps the clients calling while `disturb` runs. It is given a token that a failed client cancels.
/// Returns once the last client has left and the last call has ended.
fn with_clients(
    test_env: &TestEnv,
    rng: &mut Rng,
    disturb: impl FnOnce(&mut Rng, &CancellationToken),
) {
    let stop = &CancellationToken::new();
    thread::scope(|scope| {
        let _stop = stop.clone().drop_guard();
        for (user, client_kind) in
            USERS.into_iter().flat_map(|user| ClientKind::ALL.map(|it| (user, it)))
        {
            let mut rng = rng.fork();
            let client = thread::Builder::new().name(format!("{user}, {client_kind:?}"));
            let keep_calling = move || {
                // A client that fails ends the run.
                let _stop = stop.clone().drop_guard();
                while !stop.is_cancelled() {
                    let connect = || SimulatedClient::connect(test_env, user, client_kind);
                    let mut simulated = test_env.client_turns.take(connect);
                    let turns = (0..rng.u8(1..100)).take_while(|_| !stop.is_cancelled());
                    turns.for_each(|_| test_env.client_turns.take(|| simulated.act(&mut rng)));
                    test_env.client_turns.take(|| simulated.disconnect());
                }
            };
            client.spawn_scoped(scope, keep_calling).unwrap();
        }
        disturb(rng, stop);
    });
    for server in &test_env.servers {
        test_env.gateway().wait_for_server(&server.name, |it| it["inFlight"] == 0);
    }
}

/// Gives each server each of its faults, and the greedy user a round, so many times over or until `stop`
/// is cancelled.
fn inject_faults(
    test_env: &TestEnv,
    fault_log: &FaultLog,
    rng: &mut Rng,
    stop: &CancellationToken,
    rounds: u64,
) {
    for _ in (0..rounds).take_while(|_| !stop.is_cancelled()) {
        let for_greed = rng.fork();
        let injectors = test_env.servers.iter().map(|server| (&server.name, rng.u64(..)));
        thread::scope(|scope| {
            scope.spawn(|| greedy::run_round(test_env, fault_log, stop, for_greed));
            each(injectors, |(name, seed)| {
                let rng = Rng::with_seed(seed);
                FaultInjector { test_env, server: test_env.server(name), fault_log, stop, rng }
                    .run_round();
            });
        });
    }
}

fn run_rounds(test_env: &TestEnv, fault_log: &FaultLog, rng: &mut Rng, rounds: u64) {
    with_clients(test_env, rng, |rng, stop| inject_faults(test_env, fault_log, rng, stop, rounds));
}

/// Stops and kills the gateway in turn, while the calls and the faults go on.
fn run_restarts(test_env: &TestEnv, fault_log: &FaultLog, rng: &mut Rng, rounds: u64) {
    with_clients(test_env, rng, |rng, stop| {
        let done = &stop.child_token();
        thread::scope(|scope| {
            let _done = done.clone().drop_guard();
            scope.spawn(|| inject_faults(test_env, fault_log, rng, done, u64::MAX));
            let signals = (0..rounds).flat_map(|_| [Signal::TERM, Signal::KILL]);
            for signal in signals.take_while(|_| !stop.is_cancelled()) {
                test_env.wait_for_answers(stop);
                fault_log.faults.lock().push(format!("{signal:?} the gateway"));
                restart::restart(test_env, signal);
            }
            test_env.wait_for_answers(stop);
        });
    });
}

#[track_caller]
fn assert_falls_to(max: usize, what: &str, measure: impl Fn() -> usize) {
    let fell = within(TIMEOUT, || measure() <= max);
    assert!(fell.is_some(), "{what}: {}, and not {max} or less", measure());
}

#[test]
fn under_chaos_every_request_gets_its_own_reply_once_and_nothing_is_left_behind() {
    let (seed, rounds) = (setting("CHAOS_SEED"), setting("CHAOS_ROUNDS"));
    avoid_end_of(DAY);
    let test_env = TestEnv::new();
    let fault_log = FaultLog { seed, rounds, faults: Mutex::default() };
    let (pid, mut rng) = (test_env.gateway().pid(), Rng::with_seed(seed));
    let (open, running) = (descriptors(pid), children(pid));

    test_env.set_long_timeouts(false);
    run_rounds(&test_env, &fault_log, &mut rng, 1);
    let warm = heap::in_use(&test_env.gateway());
    run_rounds(&test_env, &fault_log, &mut rng, rounds);
    test_env.set_long_timeouts(true);

    test_env.gateway().wait_until_ready();
    assert_falls_to(running, "child processes", || children(pid));
    assert_falls_to(open, "descriptors", || descriptors(pid));
    assert_falls_to(warm + MEMORY_ALLOWANCE, "bytes in use", || heap::in_use(&test_env.gateway()));
    audit::audit(&test_env);
    let (left_open, in_use) = (descriptors(pid), heap::in_use(&test_env.gateway()));

    // A leak shows only within one process, so the restarts come last.
    test_env.set_long_timeouts(false);
    run_restarts(&test_env, &fault_log, &mut rng, rounds);
    test_env.set_long_timeouts(true);

    test_env.gateway().wait_until_ready();
    let pid = test_env.gateway().pid();
    assert_falls_to(running, "child processes after the restarts", || children(pid));
    assert_falls_to(open, "descriptors after the restarts", || descriptors(pid));
    audit::audit(&test_env);
    assert!(!test_env.gateway().log().contains("panicked"), "something in the gateway panicked");
    println!(
        "{} faults, {}; descriptors {open} to {left_open}, heap {} to {} KiB",
        fault_log.faults.lock().len(),
        test_env.ledger,
        warm >> 10,
        in_use >> 10,
    );
}
