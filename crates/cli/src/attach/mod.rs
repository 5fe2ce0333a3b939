//! Implements `greenroom attach`, which supervises servers on this machine and offers them to a
//! gateway over a socket that it opens itself.

mod args;
mod listen;
mod peer;
mod servers;
mod tunnel;

use std::rc::Rc;

use greenroom_net::transfer::Share;
use greenroom_telemetry as telemetry;

pub use self::args::AttachArgs;
use self::tunnel::Attacher;
use super::failure::{Exit, Outcome};
use super::supervised::Supervised;

/// Attaches the servers until a signal comes, or until trying again cannot help.
pub async fn run(args: AttachArgs) -> Outcome {
    telemetry::start_logging(args.log_format)?;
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
        actix::spawn(listen::serve(listener, attacher.mux.subscribe()));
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
