//! Implements `greenroom stdio`, which offers a running gateway to a client that can only launch a command.
//!
//! Messages pass as they are. What is added is the part of an HTTP client that a stdio client does
//! not have: the legacy `session`, and the modern `headers`.

mod bridge;
mod client;
mod headers;
mod relay;
mod route;
mod session;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use self::bridge::Bridge;
use self::client::Client;
use self::route::Route;
use super::connection::ConnectionArgs;
use super::failure::Outcome;

/// The arguments of `greenroom stdio`.
#[derive(Args)]
pub struct StdioArgs {
    #[command(flatten)]
    connection: ConnectionArgs,
    /// Offer this one server under its own names, in place of all of them merged
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
}

/// Relays between stdio and the gateway until the input ends or a signal comes.
pub fn run(args: &StdioArgs) -> Outcome {
    let route = Route::new(args.connection.resolve()?, args.server.as_deref());
    let (client, writer) = Client::on_stdout();
    actix::System::new().block_on(serve(Bridge::new(route, client)))?;
    // The client has gone with the runtime, so the writer ends after its last line.
    Ok(writer.join().map_err(|_| "could not write to stdout")??)
}

async fn serve(mut bridge: Bridge) -> Outcome {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        () = bridge.run(client::stdin_lines()) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    bridge.close().await;
    Ok(())
}
