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

use super::{Finding, Verdict, curation};
use crate::failure::Exit;
use crate::output;
use crate::supervised::Supervised;

/// The machine may be running a copy of each already.
const AT_ONCE: usize = 4;
const LAST_LINES: usize = 5;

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
    let findings = output::waiting(label, trials.buffer_unordered(AT_ONCE).collect());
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
    let warnings = tools.map(|it| curation::idle_rules(&backend.spec().curation, &it.entries));
    backend.operate(Operation::Stop).await;
    let hello = status.hello.filter(|_| started);
    Finding {
        name: backend.name().to_string(),
        result: if started && status.last_error.is_none() { Verdict::Ok } else { Verdict::Failed },
        transport: Some(status.transport.into()),
        era: hello.as_ref().map(|hello| if hello.era == Era::Modern { "modern" } else { "legacy" }),
        protocol_version: hello.map(|hello| hello.version.clone()),
        tools: started.then_some(status.tools),
        start_ms: started.then_some(took.as_millis()),
        error: status.last_error.map(|error| with_last_words(error, backend)),
        advice: status.advice,
        warnings: warnings.unwrap_or_default(),
    }
}

/// A server that hangs has often said why, and no `greenroom logs` will show this copy's output.
fn with_last_words(error: String, backend: &Backend) -> String {
    if error.contains('\n') {
        return error;
    }
    let said = backend.journal(0).into_iter().filter(|line| line.source != Source::Gateway);
    let said: Vec<_> = said.map(|line| line.text).collect();
    [&[error], &said[said.len().saturating_sub(LAST_LINES)..]].concat().join("\n")
}
