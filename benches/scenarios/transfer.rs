//! Measures whether a large file costs memory, or holds up the calls that share its sockets.
//!
//! The file goes from `cp` to the slot `a`, from there to the slot `b`, and back to `cp`. Meanwhile one
//! small call after another goes to the servers of the slots that it passes.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use ring::digest::{Context, SHA256};
use serde_json::json;
use tokio::time::sleep;

use crate::support::client::{self, Client, KEY};
use crate::support::gateway::{self, Gateway};
use crate::support::mock;
use crate::support::process::Process;
use crate::support::target::Target;
use crate::{Options, Result};

const MAX_MEGABYTES: f64 = 64.0;
const MAX_P99_MILLISECONDS: f64 = 50.0;
const PAUSE: Duration = Duration::from_millis(2);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Each entry has `cp`'s arguments, the file that is no longer needed afterwards, and the slots on the way.
const LEGS: [([&str; 2], &str, &[&str]); 3] = [
    (["file", "a:"], "file", &["a"]),
    (["a:file", "b:"], "a/file", &["a", "b"]),
    (["b:file", "."], "b/file", &["b"]),
];

/// Runs the transfer scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("transfer: {} MiB up, across and down", options.mebibytes);
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let checksum = write_file(&folder.join("file"), options.mebibytes)?;
    let slot = json!({"tunnel": {"user": "alice"}});
    gateway::configure(folder, json!({"a": slot, "b": slot}))?;
    let gateway = Gateway::launch(folder)?;
    let (a, b) = (attach(&gateway, folder, "a").await?, attach(&gateway, folder, "b").await?);

    let (http, mut targets, mut cp_peak) = (client::http(), Vec::new(), 0.0);
    for (args, spent, slots) in LEGS {
        let (began, mut delays) = (Instant::now(), Vec::new());
        let mut cp = Process::spawn(command(&gateway, folder, "cp.log")?.arg("cp").args(args))?;
        while cp.exit_status()?.is_none() {
            cp_peak = cp.peak_megabytes().unwrap_or_default().max(cp_peak);
            let sent = Instant::now();
            call(&http, &gateway, slots[delays.len() % slots.len()]).await?;
            delays.push(sent.elapsed().as_secs_f64() * 1000.0);
            sleep(PAUSE).await;
        }
        let (seconds, said) =
            (began.elapsed().as_secs_f64(), fs::read_to_string(folder.join("cp.log"))?);
        if !said.contains(&checksum) || delays.is_empty() {
            return Err(format!("cp did not copy the file: {said}").into());
        }
        fs::remove_file(folder.join(spent))?;
        delays.sort_by(f64::total_cmp);
        let (name, rate) =
            (format!("cp {}", args.join(" ")), f64::from(options.mebibytes) / seconds);
        let (calls, median) = (delays.len(), delays[delays.len() / 2]);
        println!("{name:>14} {rate:>6.0} MiB/s, beside {calls} calls with a p50 of {median:.2} ms");
        let (name, p99) = (format!("p99 of calls during {name}"), delays[calls * 99 / 100]);
        targets.push(Target::at_most(name, p99, MAX_P99_MILLISECONDS, " ms"));
    }
    let peaks = [
        ("the gateway", gateway.process.peak_megabytes()),
        ("attach a", a.peak_megabytes()),
        ("attach b", b.peak_megabytes()),
        ("cp", Some(cp_peak)),
    ];
    for (name, peak) in peaks {
        let peak = peak.ok_or(format!("{name} has ended"))?;
        targets.push(Target::at_most(format!("peak memory of {name}"), peak, MAX_MEGABYTES, " MB"));
    }
    Ok(targets)
}

/// Gives its SHA-256.
fn write_file(path: &Path, mebibytes: u32) -> Result<String> {
    let (mut file, mut checksum) = (File::create(path)?, Context::new(&SHA256));
    let (mut block, mut random) = (vec![0; 1 << 20], fastrand::Rng::with_seed(1));
    for _ in 0..mebibytes {
        random.fill(&mut block);
        checksum.update(&block);
        file.write_all(&block)?;
    }
    file.sync_all()?;
    Ok(hex::encode(checksum.finish()))
}

fn command(gateway: &Gateway, folder: &Path, log: &str) -> Result<Command> {
    let mut command = gateway::command();
    command.env("GREENROOM_URL", &gateway.base).env("GREENROOM_KEY", KEY).env("no_proxy", "*");
    command.current_dir(folder).stderr(File::create(folder.join(log))?);
    Ok(command)
}

/// Returns once the slot's server answers.
async fn attach(gateway: &Gateway, folder: &Path, slot: &str) -> Result<Process> {
    fs::create_dir(folder.join(slot))?;
    let starts = folder.join("starts");
    File::create(&starts)?;
    let mut command = command(gateway, folder, &format!("{slot}.log"))?;
    command.args(["attach", "--name", slot, "--share", slot, "--"]);
    let process =
        Process::spawn(command.arg(std::env::current_exe()?).arg("--stdio-mock").arg(starts))?;
    let (http, began) = (client::http(), Instant::now());
    while let Err(error) = call(&http, gateway, slot).await {
        if began.elapsed() > TIMEOUT {
            return Err(error);
        }
        sleep(10 * PAUSE).await;
    }
    Ok(process)
}

async fn call(http: &awc::Client, gateway: &Gateway, slot: &str) -> Result<()> {
    let mut params = client::call_params();
    params["name"] = json!(format!("{slot}_tool0"));
    let request = Client::Bare.request(&gateway.url(), 1, "tools/call", params);
    match request.send(http).await?.result()? {
        result if result["content"][0]["text"] == mock::ANSWER => Ok(()),
        result => Err(format!("wrong result: {result}").into()),
    }
}
