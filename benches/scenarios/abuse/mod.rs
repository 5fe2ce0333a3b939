//! Measures what a well-behaved user sees while somebody else abuses the gateway, for each abuse in turn.

mod abuser;
mod caller;
mod connection;
mod deployment;
mod rows;
pub mod upstream;
mod user;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use awc::http::Method;
use clap::builder::PossibleValuesParser;
use tokio::time::sleep;

use self::abuser::{Abuse, Abuser};
use self::caller::{HTTP, Padding};
use self::deployment::Deployment;
use self::rows::{Proof, ROWS, Row, Setting};
use self::user::{Experience, User};
use crate::support::client::{self, Client, Request};
use crate::support::process::CpuMeter;
use crate::support::target::Target;
use crate::{Options, Result};

/// Resident memory may exceed the idle figure and the budgets by this much. Once the abuser has left, it
/// may exceed the idle figure by this much.
const MARGIN_MEGABYTES: f64 = 64.0;
/// Sessions stay in memory for an hour. This is the manual's 2 KiB for each of the 50,000.
const SESSIONS_MEGABYTES: f64 = 100.0;
const MAX_P99_AGAINST_USUAL: f64 = 3.0;
/// Of the 1,000 calls that are due without abuse, fewer than this show a machine too busy to set a baseline.
const MIN_USUAL_CALLS: f64 = 900.0;
const MAX_CPU_PERCENT_AFTERWARDS: f64 = 10.0;
const MAX_WRONG_KEYS_A_SECOND: f64 = 1_000.0;
const MAX_AUDIT_KILOBYTES_A_SECOND: f64 = 20.0;
const MAX_MODELS_IN_USAGE: f64 = 1_000.0;

const WARM_UP: Duration = Duration::from_millis(300);
const USUAL: Duration = Duration::from_secs(4);
const ABUSE: Duration = Duration::from_secs(5);
/// An abuse that has to reach a count of requests may take this long.
const MAX_ABUSE: Duration = Duration::from_secs(120);
/// The gateway has this long to give back what the abuser held.
const RELEASE: Duration = Duration::from_secs(5);

/// Returns the parser of a row's name on the command line.
pub fn row_names() -> PossibleValuesParser {
    PossibleValuesParser::new(ROWS.iter().map(|row| row.name))
}

/// Waits until the condition holds, or the time is up.
async fn wait_until(limit: Duration, condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() && began.elapsed() < limit {
        sleep(Duration::from_millis(50)).await;
    }
}

/// Returns what the user sees of a gateway that nobody abuses.
async fn undisturbed(deployment: &Deployment, time: Duration) -> Result<Experience> {
    let user = User::start(deployment.user, deployment.admin).await?;
    sleep(time).await;
    let experience = user.finish().await?;
    match experience.failures.first() {
        Some(failure) => Err(format!("a call failed before the abuse: {failure}").into()),
        None => Ok(experience),
    }
}

/// Runs the abuse beside the user, and returns what the user saw and the targets on the abuser's fate.
async fn disturbed(
    row: &Row,
    deployment: &Deployment,
    abuser: &Abuser,
    user: User,
) -> Result<(Experience, Vec<Target>)> {
    let watch = async {
        let (began, mut targets) = (Instant::now(), Vec::new());
        sleep(ABUSE).await;
        targets.push(match row.proof {
            Proof::Stopped => {
                let stopped = abuser.refused.get() + abuser.shed.get();
                Target::at_least("abuser refused or shed", stopped as f64, 1.0, "")
            }
            Proof::Tried(needed) => {
                // A gateway that hangs is not waited for.
                let mut before = 0;
                while (before + 1..needed).contains(&abuser.tried.get())
                    && began.elapsed() < MAX_ABUSE
                {
                    before = abuser.tried.get();
                    wait_until(ABUSE, || abuser.tried.get() >= needed).await;
                }
                Target::at_least("abuser's requests", abuser.tried.get() as f64, needed as f64, "")
            }
        });
        if row.setting == Setting::AuditLog {
            let seconds = began.elapsed().as_secs_f64();
            let judged = abuser.refused.get() as f64 / seconds;
            let audited = deployment.audited_refusal_bytes()? as f64 / 1e3 / seconds;
            targets.extend([
                Target::at_most("wrong keys judged", judged, MAX_WRONG_KEYS_A_SECOND, "/s"),
                Target::at_most("audit log", audited, MAX_AUDIT_KILOBYTES_A_SECOND, " KB/s"),
            ]);
        }
        let experience = user.finish().await?;
        if row.setting == Setting::Removal {
            targets.extend(removal(deployment, abuser).await?);
        }
        Ok((experience, targets))
    };
    tokio::select! {
        outcome = watch => outcome,
        () = abuser.run(row.abuse, row.clients) => Err("the abuser has no clients".into()),
    }
}

/// Removes the abuser while they are connected, and returns the targets on what they held.
async fn removal(deployment: &Deployment, abuser: &Abuser) -> Result<[Target; 2]> {
    let before = abuser.holding.get() as f64;
    deployment.remove_abuser().await?;
    wait_until(RELEASE, || abuser.holding.get() == 0).await;
    Ok([
        Target::at_least("replies held before the removal", before, 1.0, ""),
        Target::at_most("replies held after it", abuser.holding.get() as f64, 0.0, ""),
    ])
}

/// Returns the targets on what made-up model names have left in the metrics and the usage.
async fn names_kept(deployment: &Deployment) -> Result<[Target; 2]> {
    let Deployment { admin, user, gateway, .. } = deployment;
    let first_call = user.call(&Client::Bare, HTTP, upstream::UNUSED, Padding::default());
    user::fetch(*user, &first_call).await?;
    let scrape = Request::get(&admin.url("/metrics")).with_key(admin.key);
    let metrics = String::from_utf8(user::fetch(*admin, &scrape).await?.1)?;
    let labelled = metrics.matches(&format!("tool=\"{}\"", upstream::UNUSED)).count() as f64;
    let usage = gateway.admin(Method::GET, "usage?by=model").await?;
    let models = usage["rows"].as_array().ok_or("the usage has no rows")?.len() as f64;
    Ok([
        Target::at_least("series of a tool first called afterwards", labelled, 1.0, ""),
        Target::at_most("models in the usage", models, MAX_MODELS_IN_USAGE, ""),
    ])
}

/// Returns the target on the user's idle session, which holds its subscriptions only while it is in memory.
async fn idle_session_kept(deployment: &Deployment) -> Result<Target> {
    let admin = deployment.admin;
    let list = Request::get(&admin.url("/admin/api/sessions")).with_key(admin.key);
    let sessions = String::from_utf8(user::fetch(admin, &list).await?.1)?;
    let kept = sessions.matches(r#""user":"user""#).count() as f64;
    Ok(Target::at_least("idle sessions of the user still in memory", kept, 1.0, ""))
}

/// Runs one row, prints its figures, and returns its targets.
async fn measure(row: &Row, upstream: SocketAddr) -> Result<Vec<Target>> {
    let mut deployment = Deployment::start(row.setting, upstream).await?;
    client::raise_descriptor_limit()?;
    let budgets = deployment.budget_megabytes().await?;
    undisturbed(&deployment, WARM_UP).await?;
    let usual = undisturbed(&deployment, USUAL).await?;
    user::leave_session_idle(deployment.user).await?;
    let idle = deployment.gateway.process.resident_megabytes()?;
    deployment.gateway.process.forget_peak()?;

    let user = User::start(deployment.user, deployment.admin).await?;
    deployment.block_log()?;
    let abuser = Abuser::new(deployment.abuser);
    let (seen, mut particular) = disturbed(row, &deployment, &abuser, user).await?;

    let process = &deployment.gateway.process;
    let sessions = if matches!(row.abuse, Abuse::Sessions) { SESSIONS_MEGABYTES } else { 0.0 };
    let (cap, cap_after) =
        ((idle + budgets + MARGIN_MEGABYTES).round(), (idle + MARGIN_MEGABYTES + sessions).round());
    wait_until(RELEASE, || process.resident_megabytes().is_ok_and(|now| now <= cap_after)).await;
    // Closing the abuser's connections and giving back their memory is work of its own.
    sleep(Duration::from_millis(300)).await;
    let (meter, began) = (CpuMeter::start(&[process])?, Instant::now());
    sleep(Duration::from_millis(700)).await;
    let cpu = meter.micros()? / began.elapsed().as_micros() as f64 * 100.0;
    let after = process.resident_megabytes()?;
    let peak = process.peak_megabytes().ok_or("the gateway has ended")?;
    if row.abuse == Abuse::MadeUpModels {
        particular.extend(names_kept(&deployment).await?);
    }
    if row.abuse == Abuse::Sessions {
        particular.push(idle_session_kept(&deployment).await?);
    }
    let killed = f64::from(!deployment.stop());

    let (calls, failed) = (seen.latencies.len(), seen.failures.len());
    let (usual_p99, p99) = (usual.percentile(0.99), seen.percentile(0.99));
    let ratio = p99 / usual_p99;
    let [tried, refused, shed] = [&abuser.tried, &abuser.refused, &abuser.shed].map(|it| it.get());
    println!(
        "{:<18}{calls:>6}{failed:>7} {usual_p99:>7.1} {p99:>7.1} {ratio:>6.2}{idle:>6.0}{peak:>6.0}{cap:>6.0}\
         {after:>6.0}{cpu:>6.1}{tried:>8}{refused:>8}{shed:>6}",
        row.name
    );
    let mut failures = seen.failures;
    failures.sort();
    for same in failures.chunk_by(|one, other| one == other).take(8) {
        println!("    {} x {}", same.len(), same[0]);
    }
    particular.iter().skip(1).for_each(|target| println!("    {target}"));

    let mut targets = vec![
        Target::at_most("failed calls", failed as f64, 0.0, ""),
        Target::at_least("calls without abuse", usual.latencies.len() as f64, MIN_USUAL_CALLS, ""),
        Target::at_most("p99 against the usual", ratio, MAX_P99_AGAINST_USUAL, "x"),
        Target::at_most("peak memory", peak, cap, " MB"),
        Target::at_most("memory afterwards", after, cap_after, " MB"),
        Target::at_most("CPU afterwards", cpu, MAX_CPU_PERCENT_AFTERWARDS, "%"),
        Target::at_most("shutdowns that hung", killed, 0.0, ""),
    ];
    targets.extend(particular);
    Ok(targets)
}

/// Runs the abuse scenario. It returns the targets that were missed, and one that counts their rows.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("abuse: a well-behaved user beside each abuse");
    println!(
        "{:<18}{:^13}{:^23}{:^24}{:>6}{:^22}",
        "", "user", "p99 ms", "resident MB", "CPU %", "abuser"
    );
    println!(
        "{:<18} calls failed   usual  abused  ratio  idle  peak   cap after after   tried refused  shed",
        "row"
    );
    let upstream = upstream::serve_http()?;
    let is_chosen =
        |row: &&Row| options.rows.is_empty() || options.rows.iter().any(|it| it == row.name);
    let (mut missed, mut failed_rows) = (Vec::new(), 0.0);
    for row in ROWS.iter().filter(is_chosen) {
        let mut targets = measure(row, upstream).await.unwrap_or_else(|error| {
            println!("{:<18}FAILED {error}", row.name);
            vec![Target::at_most("errors", 1.0, 0.0, "")]
        });
        targets.retain(|target| !target.is_met());
        failed_rows += f64::from(!targets.is_empty());
        for mut target in targets {
            target.name = format!("{}, {}", row.name, target.name);
            missed.push(target);
        }
    }
    missed.push(Target::at_most("rows that missed a target", failed_rows, 0.0, ""));
    Ok(missed)
}
