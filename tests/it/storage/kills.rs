//! `kill -9` under load, a hundred times.

use std::io::{self, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::*;

const DIRECTORIES: u64 = 10;
const ROUNDS: usize = 10;
const MAY_BE_LOST: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(50);
const MAX_TICK: Duration = Duration::from_millis(70);

/// Runs with the wall clock, but stands still while the machine stalls. Its thread does what saving
/// takes, a sleep and a synced write, and no turn of it counts for more than [`MAX_TICK`].
struct FairClock(Mutex<(Duration, Instant)>);

impl FairClock {
    fn start() -> Arc<Self> {
        let clock = Arc::new(Self(Mutex::new((Duration::ZERO, Instant::now()))));
        let (weak, mut file) = (Arc::downgrade(&clock), tempfile::tempfile().unwrap());
        spawn(move || {
            while let Some(clock) = weak.upgrade() {
                sleep(TICK);
                file.write_all(b".").and_then(|()| file.sync_data()).unwrap();
                let mut last = clock.0.lock();
                *last = (last.0 + last.1.elapsed().min(MAX_TICK), Instant::now());
            }
        });
        clock
    }

    fn now(&self) -> Duration {
        let (time, at) = *self.0.lock();
        time + at.elapsed().min(MAX_TICK)
    }
}

#[derive(Default)]
struct Load {
    sent: u64,
    answered_at: Vec<Duration>,
    ended: Vec<String>,
}

impl Load {
    /// Calls as alice and ends sessions as bob, until the gateway dies. Each ended session is saved at once.
    fn run(&mut self, gateway: &Gateway, mut line: Exchange, clock: &FairClock) -> io::Result<()> {
        let call = gateway
            .user("alice")
            .connect(Kind::Bare)
            .call_request("fx_echo", json!({"text": "hi"}));
        let bob = gateway.user("bob").connect(Kind::Bare);
        let hello = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": {}});
        loop {
            self.sent += 1;
            assert_eq!(line.then(&call)?.text(), "hi");
            self.answered_at.push(clock.now());
            if self.sent.is_multiple_of(5) {
                let opened = line.then(&bob.request("initialize", hello.clone()))?;
                let session = opened.header("mcp-session-id").unwrap();
                line.then(&bob.http("DELETE").header("mcp-session-id", session))?;
                self.ended.push(session.into());
            }
            sleep(Duration::from_millis(25));
        }
    }
}

fn kill_while_it_starts(gateway: &Gateway, after: Duration) {
    let mut command = gateway.command(&["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"]);
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    sleep(after);
    process.kill().unwrap();
    assert_eq!(process.wait().unwrap().code(), None, "it gave up by itself");
}

#[test]
fn a_hundred_kills_lose_at_most_a_second_of_counts_each() {
    avoid_end_of(DAY);
    let (clock, rounds_with_a_debt) = (FairClock::start(), AtomicUsize::new(0));
    each(0..DIRECTORIES, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (fixture, bulk) = (Fixture::http(Script::default()), Fixture::http(bulky(1)));
        let mut gateway = Gateway::start(for_two_users(json!({"fx": fixture.entry()})));
        let mut counted = 0;
        for round in 0..ROUNDS {
            let mut line = gateway.keyless().http("GET", "/healthz").start();
            line.finish();
            let (mut load, due) =
                (Load::default(), clock.now() + Duration::from_millis(random.u64(..2000)));
            let killed_at = scope(|threads| {
                threads.spawn(|| load.run(&gateway, line, &clock));
                sleep(due.saturating_sub(clock.now()));
                eventually("the kill is due", || clock.now() >= due);
                let killed_at = clock.now();
                gateway.signal(Signal::KILL);
                killed_at
            });
            gateway.wait_for_exit();

            // A new catalog for each round makes sled fill its segments and write blobs.
            bulk.set_script(&bulky(random.usize(..200_000)));
            let servers = json!({"fx": fixture.entry(), format!("bulk{round}"): bulk.entry()});
            gateway.write_config(&for_two_users(servers));
            kill_while_it_starts(&gateway, Duration::from_millis(random.u64(..150)));
            gateway.launch();

            let owed =
                load.answered_at.iter().filter(|at| **at + MAY_BE_LOST < killed_at).count() as u64;
            let (expected, found) =
                (counted + owed..=counted + load.sent, requests_today(&gateway, "alice"));
            assert!(expected.contains(&found), "round {round}: {found} is not in {expected:?}");
            counted = found;
            rounds_with_a_debt.fetch_add(usize::from(owed > 0), Ordering::Relaxed);
            if let Some(session) = load.ended.last() {
                let bob = gateway.user("bob").header("mcp-session-id", session);
                assert_eq!(ping(&bob.connect(Kind::Bare)), 404, "round {round}");
            }
        }
    });
    assert!(rounds_with_a_debt.into_inner() >= 10, "too few calls were old enough to judge");
}
