//! Works out which servers the command line asks to attach, and whether any of them can run.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use greenroom_actors::{Backend, State};
use greenroom_config::{self as config, ConfigError};
use greenroom_protocol::spec::{ServerSpec, Transport};
use serde_json::{Map, json};

use super::args::AttachArgs;
use crate::failure::{Exit, Failure};

/// Returns the servers to attach, from the command line or from the config that it names.
pub fn specs(args: &AttachArgs) -> Result<Vec<ServerSpec>, Box<dyn Error>> {
    let mut specs = match (entry(args)?, &args.name, args.connection.named_config()) {
        (Some(entry), Some(name), _) => {
            vec![config::server(name, entry).map_err(|error| Exit::Usage.because(error.cause()))?]
        }
        (_, None, Some(file)) => servers_in(file)?,
        (_, Some(name), Some(file)) => pick(servers_in(file)?, name, args.share.is_some())?,
        (.., None) => Vec::new(),
    };
    let only_listens = args.listen.is_some() && args.name.is_none() && args.share.is_none();
    let only_shares = args.share.is_some() && args.name.is_some();
    if specs.is_empty() && !only_listens && !only_shares {
        let message = "there is no server to attach; give `--name NAME -- COMMAND`, \
                         `--name NAME --upstream URL`, `--name NAME --share DIR`, \
                         or a `--config FILE` that has one";
        return Err(Exit::Usage.because(message).into());
    }
    for spec in &mut specs {
        if spec.oauth.take().is_some() {
            let why =
                "it has `oauth`, and only a gateway holds tokens; put it in the gateway's config";
            (spec.transport, spec.personal) = (Transport::Invalid(why.into()), false);
        }
        if spec.approval || !spec.curation.overrides.is_empty() {
            let (key, belong) =
                if spec.approval { ("approval", "belongs") } else { ("overrides", "belong") };
            let message = format!(
                "the `{key}` of {:?} {belong} on its slot, in the gateway's config",
                spec.name
            );
            return Err(Exit::Usage.because(message).into());
        }
        if let Transport::Stdio(command) = &mut spec.transport {
            // The user's key is not the server's to see, even if it inherits the rest.
            command.env.entry("GREENROOM_KEY".into()).or_default();
        }
    }
    Ok(specs)
}

/// Reads a config's servers leniently. An MCP client may have variables that this shell lacks, and
/// that costs only the servers that need them.
fn servers_in(file: &Path) -> Result<Vec<ServerSpec>, ConfigError> {
    let (config, missing) = config::load_leniently(Some(file))?;
    config.warnings.iter().chain(&missing).for_each(|warning| tracing::warn!("{warning}"));
    Ok(config.servers.into_iter().filter(|spec| spec.slot().is_none()).collect())
}

fn pick(mut specs: Vec<ServerSpec>, name: &str, shares: bool) -> Result<Vec<ServerSpec>, Failure> {
    let names: Vec<_> = specs.iter().map(|spec| spec.name.clone()).collect();
    specs.retain(|spec| spec.name == name);
    if specs.is_empty() && !names.is_empty() {
        let message = format!("the config has no enabled server {name:?}, only {names:?}");
        if !shares {
            return Err(Exit::Usage.because(message));
        }
        tracing::warn!("{message}; the slot gets the folder alone");
    }
    Ok(specs)
}

/// Returns the config entry that matches the server on the command line, if there is one.
fn entry(args: &AttachArgs) -> Result<Option<serde_json::Value>, Failure> {
    let header = |header: &String| {
        let (name, value) = header
            .split_once(':')
            .ok_or_else(|| Exit::Usage.because("--header takes \"Name: value\""))?;
        Ok((name.trim().into(), value.into()))
    };
    Ok(match (&args.upstream, &args.command[..]) {
        (Some(url), _) => {
            let headers: Result<Map<_, _>, Failure> = args.header.iter().map(header).collect();
            Some(json!({"url": url, "headers": headers?}))
        }
        (None, [program, rest @ ..]) => Some(
            json!({"command": program, "args": rest, "inheritEnv": true, "sandbox": !args.no_sandbox}),
        ),
        (None, []) => None,
    })
}

/// Returns once every server has failed in a way that trying again cannot help, as after a typo.
pub async fn none_can_run(backends: Vec<Backend>) -> Failure {
    let cause = |backend: &Backend| {
        let status = backend.status();
        let error = status.last_error.filter(|_| status.state == State::Failed)?;
        Some(format!("{}: {error}", backend.name()))
    };
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let causes: Option<Vec<_>> = backends.iter().map(cause).collect();
        if let Some(causes) = causes.filter(|causes| !causes.is_empty()) {
            return Exit::Failed.because(causes.join("; "));
        }
    }
}
