//! Starts each server once, as the gateway would, and leaves nothing behind.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::error::Error;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use greenroom_actors::{Backend, Operation, Source};
use greenroom_protocol::era::Era;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::sandbox::Protected;
use greenroom_protocol::spec::ServerSpec;

use super::curation;
use super::finding::{Finding, Verdict};
use crate::failure::Exit;
use crate::output;
use crate::supervised::Supervised;

/// Only a few servers are tried at once, since the machine may be running a copy of each already.
const MAX_CONCURRENT_TRIALS: usize = 4;
const MAX_OUTPUT_LINES: usize = 5;

/// Starts and stops each server, and returns the findings in the order in which they ended.
pub async fn run(
    specs: Vec<ServerSpec>,
    protected: Vec<Protected>,
) -> Result<Vec<Finding>, Box<dyn Error>> {
    let mut supervised = Supervised::start(specs, protected).await?;
    let starting = RefCell::new(BTreeSet::new());
    let trials = stream::iter(supervised.backends.clone()).map(async |backend| {
        starting.borrow_mut().insert(backend.name().to_string());
        let finding = try_once(&backend).await;
        starting.borrow_mut().remove(&**backend.name());
        finding
    });
    let label = || format!("Trying {}", Vec::from_iter(starting.borrow().clone()).join(", "));
    let findings =
        output::with_progress(label, trials.buffer_unordered(MAX_CONCURRENT_TRIALS).collect());
    let findings = supervised.signals.race(findings).await;
    supervised.shut_down().await?;
    Ok(findings.ok_or_else(|| Exit::Interrupted.because("interrupted"))?)
}

async fn try_once(backend: &Backend) -> Finding {
    let began = Instant::now();
    let started = backend.operate(Operation::Start).await;
    let (took, status) = (began.elapsed(), backend.status());
    let catalog = backend.catalogs().into_iter().next().filter(|_| started);
    let tools = catalog.as_ref().and_then(|it| it.list(Kind::Tools)).filter(|it| !it.placeholder);
    let warnings = tools.map(|it| curation::unused_rules(&backend.spec().curation, &it.entries));
    backend.operate(Operation::Stop).await;
    let info = status.server_info.filter(|_| started);
    Finding {
        name: backend.name().to_string(),
        result: if started && status.last_error.is_none() { Verdict::Ok } else { Verdict::Failed },
        transport: Some(status.transport.into()),
        era: info.as_ref().map(|info| if info.era == Era::Modern { "modern" } else { "legacy" }),
        protocol_version: info.map(|info| info.version.clone()),
        tools: started.then_some(status.tools),
        start_ms: started.then_some(took.as_millis()),
        error: status.last_error.map(|error| with_recent_output(error, backend)),
        advice: status.advice,
        warnings: warnings.unwrap_or_default(),
    }
}

/// Adds the server's last lines to a one-line error. A server that hangs has often said why, and no
/// `greenroom logs` will show this copy's output.
fn with_recent_output(error: String, backend: &Backend) -> String {
    if error.contains('\n') {
        return error;
    }
    let lines = backend.log_lines(0).into_iter().filter(|line| line.source != Source::Gateway);
    let lines: Vec<_> = lines.map(|line| line.text).collect();
    [&[error], &lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..]].concat().join("\n")
}
