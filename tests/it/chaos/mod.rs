//! Tests that every kind of client can keep calling while servers are killed, frozen, flooded, cut off,
//! restarted and reloaded. It reads Linux's `/proc`.
//!
//! `CHAOS_SEED` fixes what each client and each saboteur does, though not how they interleave.
//! `CHAOS_ROUNDS` is how often each server suffers each of its faults, after one round to warm up.

mod actor;
mod books;
mod heap;
mod judge;
mod saboteur;
mod stage;

use std::thread;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::actor::{Actor, Manner};
use self::saboteur::Saboteur;
use self::stage::{Stage, USERS};
use crate::support::*;

/// The heap may grow this much for the servers' logs, which take a few rounds to fill, a log buffer of
/// sled's, and the error of sampling. Ten rounds make about 14,000 calls and 250 reloads, so it is 225
/// bytes a call.
const MEMORY_ALLOWANCE: usize = 3 << 20;

/// A record of the faults injected so far, which is printed if the run fails.
struct Story {
    seed: u64,
    rounds: u64,
    faults: Mutex<Vec<String>>,
}

impl Drop for Story {
    fn drop(&mut self) {
        if thread::panicking() {
            let Self { seed, rounds, faults } = self;
            let faults = faults.lock().join(", ");
            eprintln!("CHAOS_SEED={seed} CHAOS_ROUNDS={rounds} failed after: {faults}");
        }
    }
}

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect(name))
}

/// Returns once the last client has left and the last call has ended.
fn storm(stage: &Stage, story: &Story, dice: &mut Rng, rounds: u64) {
    let over = &CancellationToken::new();
    thread::scope(|scope| {
        let _over = over.clone().drop_guard();
        for (user, manner) in USERS.into_iter().flat_map(|user| Manner::ALL.map(|it| (user, it))) {
            let mut dice = dice.fork();
            let client = thread::Builder::new().name(format!("{user}, {manner:?}"));
            let keep_calling = move || {
                // A client that fails ends the run.
                let _over = over.clone().drop_guard();
                while !over.is_cancelled() {
                    let mut actor = Actor::arrive(stage, user, manner);
                    let turns = (0..dice.u8(1..100)).take_while(|_| !over.is_cancelled());
                    turns.for_each(|_| actor.act(&mut dice));
                    actor.leave();
                }
            };
            client.spawn_scoped(scope, keep_calling).unwrap();
        }
        for _ in (0..rounds).take_while(|_| !over.is_cancelled()) {
            let saboteurs = stage.servers.iter().map(|server| (&server.name, dice.u64(..)));
            each(saboteurs, |(name, seed)| {
                let dice = Rng::with_seed(seed);
                Saboteur { stage, server: stage.server(name), story, over, dice }.play_round();
            });
        }
    });
    for server in &stage.servers {
        stage.gateway.wait_for_server(&server.name, |it| it["inFlight"] == 0);
    }
}

#[track_caller]
fn assert_falls_to(most: usize, what: &str, measure: impl Fn() -> usize) {
    let fell = within(PATIENCE, || measure() <= most);
    assert!(fell.is_some(), "{what}: {}, and not {most} or less", measure());
}

#[test]
fn under_chaos_every_request_gets_its_own_reply_once_and_nothing_is_left_behind() {
    let (seed, rounds) = (setting("CHAOS_SEED"), setting("CHAOS_ROUNDS"));
    avoid_end_of(DAY);
    let stage = Stage::new();
    let story = Story { seed, rounds, faults: Mutex::default() };
    let (pid, mut dice) = (stage.gateway.pid(), Rng::with_seed(seed));
    let (open, running) = (descriptors(pid), children(pid));

    stage.set_patience(false);
    storm(&stage, &story, &mut dice, 1);
    let warm = heap::in_use(&stage.gateway);
    storm(&stage, &story, &mut dice, rounds);
    stage.set_patience(true);

    stage.gateway.wait_until_ready();
    assert_falls_to(running, "child processes", || children(pid));
    assert_falls_to(open, "descriptors", || descriptors(pid));
    assert_falls_to(warm + MEMORY_ALLOWANCE, "bytes in use", || heap::in_use(&stage.gateway));
    stage.books.audit(&stage);
    assert!(!stage.gateway.log().contains("panicked"), "something in the gateway panicked");
    println!(
        "{} faults, {}; descriptors {open} to {}, heap {} to {} KiB",
        story.faults.lock().len(),
        stage.books,
        descriptors(pid),
        warm >> 10,
        heap::in_use(&stage.gateway) >> 10,
    );
}
