//! `greenroom start`, `stop`, `restart` and `reload`. Each returns once its change has taken effect.

use std::io;

use clap::Args;
use serde::Deserialize;

use super::Outcome;
use super::api::{ApiArgs, decode, server_route};
use super::connection::Routes;
use super::failure::Exit;
use super::nodes::{NodeArg, Round};
use super::output;
use super::reports::{ServerList, ServerReport};

#[derive(Args)]
pub struct OperateArgs {
    /// The server
    name: String,
    #[command(flatten)]
    node: NodeArg,
    #[command(flatten)]
    api: ApiArgs,
}

#[derive(Args)]
pub struct ReloadArgs {
    #[command(flatten)]
    node: NodeArg,
    #[command(flatten)]
    api: ApiArgs,
}

pub async fn run(operation: &str, args: OperateArgs) -> Outcome {
    let (api, name) = (args.api.open(Routes::Admin)?, &args.name);
    let route = args.node.on(&format!("{}/{operation}", server_route(name)));
    let label = || format!("Waiting for {name} to {operation}");
    let (reply, succeeded) = output::waiting(label, api.post(&route)).await?;
    let (server, round): (ServerReport, Round) = (decode(&reply)?, decode(&reply)?);
    if args.api.json {
        output::json(&reply)?;
    } else {
        server.print()?;
        if !succeeded || server.last_error.is_some() {
            output::facts(&server.troubles())?;
        }
        round.print()?;
    }
    if let Some(error) = round.error {
        return Err(Exit::Failed
            .because(format!("{name} did not {operation} everywhere: {error}"))
            .into());
    }
    if !succeeded {
        let cause = server.last_error.as_deref().and_then(|error| error.lines().next());
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        return Err(Exit::Failed.because(format!("{name} did not {operation}{cause}")).into());
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reloaded {
    added: Vec<String>,
    removed: Vec<String>,
    restarted: Vec<String>,
    updated: Vec<String>,
    needs_restart: Vec<String>,
    warnings: Vec<String>,
}

pub async fn reload(ReloadArgs { node, api: args }: ReloadArgs) -> Outcome {
    let api = args.open(Routes::Admin)?;
    let (reply, _) = output::waiting(|| "Reloading".into(), api.post(&node.on("reload"))).await?;
    let (reloaded, round): (Reloaded, Round) = (decode(&reply)?, decode(&reply)?);
    if args.json {
        output::json(&reply)?;
    } else {
        reloaded.print(round.error.is_none())?;
        round.print()?;
    }
    if let Some(error) = round.error {
        return Err(Exit::Failed.because(format!("not every node has reloaded: {error}")).into());
    }
    if args.json {
        return Ok(());
    }
    let ServerList { servers } = decode(&api.get(&node.on("servers")).await?)?;
    for server in servers.iter().filter(|server| server.is_down()) {
        output::say("")?;
        server.print()?;
        output::facts(&server.troubles())?;
    }
    Ok(())
}

impl Reloaded {
    fn print(&self, everywhere: bool) -> io::Result<()> {
        let extent = if everywhere { "" } else { " on some nodes" };
        output::say(&format!("The config is in effect{extent}."))?;
        output::facts(&[
            ("added", self.added.join(", ")),
            ("removed", self.removed.join(", ")),
            ("restarted", self.restarted.join(", ")),
            ("updated", self.updated.join(", ")),
        ])?;
        for key in &self.needs_restart {
            output::note(&format!("warning: `{key}` changes only when the gateway is restarted"));
        }
        self.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
        Ok(())
    }
}
