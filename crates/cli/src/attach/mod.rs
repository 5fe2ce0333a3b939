//! `greenroom attach`: supervises servers on this machine, and offers them to a gateway over a
//! socket that it opens itself.

mod line;
mod listen;
mod peer;
mod servers;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;

use clap::Args;
use greenroom_net::transfer::Share;
use greenroom_telemetry::{self as telemetry, LogFormat};

use self::line::Attacher;
use super::Outcome;
use super::connection::ConnectionArgs;
use super::failure::Exit;
use super::supervised::Supervised;

#[derive(Args)]
#[command(mut_arg("config", |arg| arg.help("Attach this file's servers, each to the slot of its name")))]
pub struct AttachArgs {
    /// The slot to fill, as the gateway's config names it
    #[arg(long)]
    name: Option<String>,
    /// A local HTTP server to attach, in place of a command
    #[arg(long, value_name = "URL", requires = "name", conflicts_with = "command")]
    upstream: Option<String>,
    /// A header to send to that server
    #[arg(long, value_name = "NAME: VALUE", requires = "upstream")]
    header: Vec<String>,
    /// Serve the gateway's MCP routes to this account's programs on this loopback address, with no key
    #[arg(long, value_name = "ADDR", value_parser = listen::loopback)]
    listen: Option<SocketAddr>,
    /// A folder to offer for file transfers, through every slot that this fills
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
    /// Run the command with no sandbox, so that it can read this process's key
    #[arg(long, requires = "command")]
    no_sandbox: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// How to write the log
    #[arg(long, env = "GREENROOM_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The stdio server to run
    #[arg(last = true, requires = "name")]
    command: Vec<String>,
}

pub async fn run(args: AttachArgs) -> Outcome {
    telemetry::start_logging(args.log_format);
    let mut specs = servers::specs(&args)?;
    let share = Share::open(args.share.as_deref()).map_err(|error| {
        let folder = args.share.clone().unwrap_or_default();
        Exit::Usage.because(format!("--share {}: {error}", folder.display()))
    })?;
    let connection = args.connection.resolve()?;
    let listener = match args.listen {
        Some(address) => Some(listen::bind(address, &mut specs).await?),
        None => None,
    };
    // A server starts when the gateway has taken it, and has said on what terms.
    let mut supervised = Supervised::start(specs.clone(), args.connection.protected()).await?;
    let attacher = Rc::new(Attacher::new(
        connection,
        specs.into_iter().zip(supervised.backends.clone()),
        args.name,
        share,
    ));
    if let Some(listener) = listener {
        actix::spawn(listen::serve(listener, attacher.line.subscribe()));
    }
    let unrunnable = servers::none_can_run(supervised.backends.clone());
    let attached = async {
        tokio::select! {
            failure = attacher.stay_attached() => failure,
            failure = unrunnable => failure,
        }
    };
    let failure = supervised.signals.race(attached).await;
    supervised.shut_down().await?;
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}
