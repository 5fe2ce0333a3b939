//! Sends the same load through several programs to the same mock, and compares their cost.
//!
//! Candidates take turns within each round, and a ratio compares turns of one round, so a machine whose
//! speed drifts treats them alike. CPU per request is the figure with a target because it depends least
//! on what else shares the cores, `wrk` and the mock included.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::client::Request;
use super::mock;
use super::process::{CpuMeter, Process};
use super::target::{Target, median};
use super::wrk::{self, Expected};
use crate::{Options, Result};

/// A run may cause this many upstream requests that no call explains: health probes and catalog refreshes.
const BACKGROUND_REQUESTS: u64 = 8;
/// A peer answers few requests in a second, so its turns are this much longer and rarer.
const PEER_STRETCH: u32 = 3;
/// A candidate has finished what `wrk` abandoned when it is nearly idle for this long.
const QUIET: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(30);

/// The traffic that a request must cause at the HTTP mock.
#[derive(Clone, Copy, PartialEq)]
pub enum Upstream {
    /// It causes one call, and no other request.
    OneCall,
    /// It causes one call, beside any number of other requests.
    OneCallAndMore,
    NoCall,
}

/// A program that is measured, with its requests and its results so far.
pub struct Candidate<'a> {
    pub name: String,
    pub processes: Vec<&'a Process>,
    /// Its CPU has a column of its own, and is part of every ratio.
    pub redis: Option<&'a Process>,
    /// These are sent in rotation, and each run goes on where the last one stopped.
    pub requests: Vec<Request>,
    pub upstream: Upstream,
    /// This is the index of the candidate that the table compares it with.
    pub baseline: usize,
    stretch: u32,
    /// Holds the measurements by round.
    turns: BTreeMap<u32, Measurement>,
}

struct Measurement {
    load: wrk::Load,
    /// This is the CPU time for each request.
    cpu_micros: f64,
    redis_micros: f64,
    megabytes: f64,
}

impl<'a> Candidate<'a> {
    /// Creates a candidate that is loaded with this request.
    pub fn new(name: &str, process: &'a Process, request: Request) -> Self {
        Self {
            name: name.into(),
            processes: vec![process],
            redis: None,
            requests: vec![request],
            upstream: Upstream::OneCall,
            baseline: 0,
            stretch: 1,
            turns: BTreeMap::new(),
        }
    }

    /// Sets the traffic that each request must cause upstream.
    pub fn making(self, upstream: Upstream) -> Self {
        Self { upstream, ..self }
    }

    /// Marks the candidate as another project's gateway.
    pub fn peer(self) -> Self {
        Self { stretch: PEER_STRETCH, ..self.making(Upstream::OneCallAndMore) }
    }

    async fn turn(&self, comparison: &Comparison<'_>, seconds: u32) -> Result<Measurement> {
        let (cpu, redis) = (CpuMeter::start(&self.processes)?, self.redis.as_slice());
        let (redis, before) = (CpuMeter::start(redis)?, (mock::calls(), mock::requests()));
        let load =
            wrk::run(&self.requests, comparison.expected, comparison.connections, seconds).await?;
        self.wait_until_idle().await?;
        let (calls, upstream_requests) = (mock::calls() - before.0, mock::requests() - before.1);

        // wrk abandons the requests under way when a turn ends. Some arrive, perhaps in the next turn.
        let abandoned = 2 * u64::from(comparison.connections);
        let one_each = (load.replies..=load.replies + abandoned).contains(&calls);
        // The gateway tells the server to cancel those.
        let unexplained = abandoned + BACKGROUND_REQUESTS;
        let as_it_should = match self.upstream {
            Upstream::OneCall => one_each && upstream_requests <= calls + unexplained,
            Upstream::OneCallAndMore => one_each,
            Upstream::NoCall => calls <= abandoned,
        };
        if !as_it_should {
            let made = format!("{calls} calls among {upstream_requests} upstream requests");
            return Err(format!("{} replies took {made}", load.replies).into());
        }
        let served = load.replies.max(calls) as f64;
        let (cpu_micros, redis_micros) = (cpu.micros()? / served, redis.micros()? / served);
        let megabytes = self.processes.iter().map(|it| it.resident_megabytes());
        let megabytes = megabytes.sum::<Result<_>>()?;
        Ok(Measurement { load, cpu_micros, redis_micros, megabytes })
    }

    async fn wait_until_idle(&self) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < TIMEOUT {
            let cpu = CpuMeter::start(&self.processes)?;
            sleep(QUIET * self.stretch).await;
            if cpu.micros()? < QUIET.as_micros() as f64 / 10.0 {
                return Ok(());
            }
        }
        Err("it stayed busy after its turn".into())
    }

    /// Returns the number of replies over all rounds.
    pub fn replies(&self) -> u64 {
        self.turns.values().map(|turn| turn.load.replies).sum()
    }

    /// Returns the memory that was measured under load.
    pub fn megabytes(&self) -> f64 {
        self.typical(|turn| turn.megabytes)
    }

    fn typical(&self, figure: fn(&Measurement) -> f64) -> f64 {
        median(self.turns.values().map(figure))
    }

    /// Returns a ratio of CPU time for each round in which both were measured.
    fn cpu_ratios(&self, baseline: &Self) -> Vec<f64> {
        let cpu = |turn: &Measurement| turn.cpu_micros + turn.redis_micros;
        let ratio = |(round, own)| Some(cpu(own) / cpu(baseline.turns.get(round)?));
        self.turns.iter().filter_map(ratio).collect()
    }

    /// Returns the median ratio of its CPU time to the baseline's.
    pub fn cpu_ratio(&self, baseline: &Self) -> f64 {
        median(self.cpu_ratios(baseline))
    }

    /// Returns the target that the CPU ratio stays within `limit`.
    pub fn cpu_target(&self, baseline: &Self, limit: f64) -> Target {
        let name = format!("CPU per request, {} against {}", self.name, baseline.name);
        Target::at_most(name, self.cpu_ratio(baseline), limit, "x")
    }

    fn print_row(&self, baseline: &Self) {
        let ratios = self.cpu_ratios(baseline);
        let [min, max] = [f64::min, f64::max].map(|pick| ratios.iter().copied().reduce(pick));
        print!(
            "{:<28}{:>11.0}{:>9.2}{:>9.2}{:>8.1}{:>10.1}{:>9.2} {:>17}",
            self.name,
            self.typical(|turn| turn.load.replies as f64 / turn.load.seconds),
            self.typical(|turn| turn.load.p50_ms),
            self.typical(|turn| turn.load.p99_ms),
            self.megabytes(),
            self.typical(|turn| turn.cpu_micros),
            self.cpu_ratio(baseline),
            format!("{:.2} to {:.2}", min.unwrap_or_default(), max.unwrap_or_default()),
        );
        if self.redis.is_some() {
            print!("{:>10.1}", self.typical(|turn| turn.redis_micros));
        }
        println!();
    }
}

/// The settings under which several candidates are compared.
pub struct Comparison<'a> {
    pub rounds: u32,
    pub seconds: u32,
    pub connections: u32,
    pub expected: Expected<'a>,
}

impl Comparison<'_> {
    /// Takes the settings from the command line.
    pub fn new(&Options { rounds, seconds, connections, .. }: &Options) -> Self {
        let expected = Expected { text: mock::ANSWER, min_bytes: 0 };
        Self { rounds, seconds, connections, expected }
    }

    /// Measures each candidate and prints a table.
    pub async fn run(&self, candidates: &mut [Candidate<'_>]) -> Result<()> {
        let Self { rounds, seconds, connections, .. } = *self;
        println!("{connections} connections, median of {rounds} rounds of {seconds} s");
        let turn = async |candidate: &Candidate<'_>, seconds| {
            let turn = candidate.turn(self, seconds * candidate.stretch).await;
            turn.map_err(|error| format!("{}: {error}", candidate.name))
        };
        for candidate in &*candidates {
            turn(candidate, 1).await?;
        }
        for round in 0..rounds {
            let mut order: Vec<_> =
                candidates.iter_mut().filter(|it| round % it.stretch == 0).collect();
            // So that a steady drift favours neither the early nor the late.
            if round % 2 == 1 {
                order.reverse();
            }
            for candidate in order {
                let turn = turn(candidate, seconds).await?;
                let sent = turn.load.replies as usize % candidate.requests.len();
                candidate.requests.rotate_left(sent);
                candidate.turns.insert(round, turn);
            }
        }

        let redis = if candidates.iter().any(|it| it.redis.is_some()) { "  Redis µs" } else { "" };
        let columns = "requests/s   p50 ms   p99 ms      MB    CPU µs    ratio    in its rounds";
        println!("{:<28} {columns}{redis}", "");
        candidates.iter().for_each(|it| it.print_row(&candidates[it.baseline]));
        Ok(())
    }
}
