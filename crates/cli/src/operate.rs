//! Implements `greenroom start`, `stop`, `restart` and `reload`. Each returns once its change has
//! taken effect.

use std::io;

use clap::Args;
use greenroom_api::{Reloaded, Rollout, ServerList, ServerReport};

use super::api::{ApiArgs, decode, server_route};
use super::connection::Routes;
use super::failure::{Exit, Outcome};
use super::nodes::{self, NodeArg};
use super::{output, reports};

/// The arguments of `greenroom start`, `stop` and `restart`.
#[derive(Args)]
pub struct OperateArgs {
    /// The server
    name: String,
    #[command(flatten)]
    node: NodeArg,
    #[command(flatten)]
    api: ApiArgs,
}

/// The arguments of `greenroom reload`.
#[derive(Args)]
pub struct ReloadArgs {
    #[command(flatten)]
    node: NodeArg,
    #[command(flatten)]
    api: ApiArgs,
}

/// Starts, stops or restarts a server, as `operation` says, and prints its new state.
pub async fn run(operation: &str, args: OperateArgs) -> Outcome {
    let (api, name) = (args.api.open(Routes::Admin)?, &args.name);
    let route = args.node.add_to(&format!("{}/{operation}", server_route(name)));
    let label = || format!("Waiting for {name} to {operation}");
    let (reply, succeeded) = output::with_progress(label, api.post(&route)).await?;
    let rollout: Rollout<ServerReport> = decode(&reply)?;
    let server = &rollout.report;
    if args.api.json {
        output::json(&reply)?;
    } else {
        reports::print(server)?;
        if !succeeded || server.last_error.is_some() {
            output::print_fields(&reports::problems(server))?;
        }
        nodes::print_results(&rollout.nodes)?;
    }
    if let Some(error) = rollout.error {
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

/// Reloads the config, and prints what has changed and which servers are down.
pub async fn reload(ReloadArgs { node, api: args }: ReloadArgs) -> Outcome {
    let api = args.open(Routes::Admin)?;
    let (reply, _) =
        output::with_progress(|| "Reloading".into(), api.post(&node.add_to("reload"))).await?;
    let rollout: Rollout<Reloaded> = decode(&reply)?;
    if args.json {
        output::json(&reply)?;
    } else {
        print_reload(&rollout.report, rollout.error.is_none())?;
        nodes::print_results(&rollout.nodes)?;
    }
    if let Some(error) = rollout.error {
        return Err(Exit::Failed.because(format!("not every node has reloaded: {error}")).into());
    }
    if args.json {
        return Ok(());
    }
    let ServerList { servers } = decode(&api.get(&node.add_to("servers")).await?)?;
    for server in servers.iter().filter(|server| server.is_down()) {
        output::print("")?;
        reports::print(server)?;
        output::print_fields(&reports::problems(server))?;
    }
    Ok(())
}

fn print_reload(reloaded: &Reloaded, everywhere: bool) -> io::Result<()> {
    let extent = if everywhere { "" } else { " on some nodes" };
    output::print(&format!("The config is in effect{extent}."))?;
    output::print_fields(&[
        ("added", reloaded.added.join(", ")),
        ("removed", reloaded.removed.join(", ")),
        ("restarted", reloaded.restarted.join(", ")),
        ("updated", reloaded.updated.join(", ")),
    ])?;
    for key in &reloaded.needs_restart {
        output::print_stderr(&format!(
            "warning: `{key}` changes only when the gateway is restarted"
        ));
    }
    reloaded
        .warnings
        .iter()
        .for_each(|warning| output::print_stderr(&format!("warning: {warning}")));
    Ok(())
}
