//! Implements `greenroom cp`, which copies a file to, from or between shared folders over a tunnel
//! of its own.

use std::path::PathBuf;

use clap::Args;
use greenroom_net::transfer::disk::{FilePath, Reader, Writer};
use greenroom_net::transfer::{Meter, copy_file, wire};
use greenroom_net::tunnel::Mux;
use greenroom_protocol::tunnel::files::{Copied, FileFault, Location, Progress, Transfer};
use indicatif::{ProgressBar, ProgressStyle};

use super::connection::ConnectionArgs;
use super::dial::dial;
use super::failure::{Exit, Failure, Outcome};
use super::output;
use super::signals::Signals;

const BAR: &str = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";

/// The arguments of `greenroom cp`.
#[derive(Args)]
pub struct CpArgs {
    /// SLOT:PATH, or a local file (write ./a:b for one with a colon)
    from: PathBuf,
    /// The same. In a folder, or a path that ends in /, the file keeps its name
    to: PathBuf,
    /// Replace the destination if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// The source and the destination of a copy.
enum Direction {
    Upload(FilePath, Location),
    Download(Location, FilePath),
    BetweenSlots(Location, Location),
}

/// Copies the file, and shows its progress on a terminal.
pub async fn run(args: CpArgs) -> Outcome {
    let direction = Direction::of(args.from, args.to)?;
    let connection = args.connection.resolve()?;
    let (mux, driver) = dial(&connection, drop).await?;
    let mut signals = Signals::catch()?;

    // It is drawn only on a terminal.
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(BAR)?);
    let draw = async |Progress { done, size }| {
        bar.set_length(size);
        bar.set_position(done);
    };
    // The end of the tunnel fails its streams, once they have given what came before it.
    let driver = actix::spawn(driver);
    let meter = Meter::default();
    let outcome = signals.race(meter.watch(direction.copy(&mux, args.force, &meter), draw)).await;
    mux.disconnect();
    driver.await?;
    bar.finish_and_clear();
    let outcome = outcome.ok_or_else(|| Exit::Interrupted.because("interrupted"))?;
    let Copied { to, size, sha256 } = outcome.map_err(to_failure)?;
    output::print_stderr(&format!("copied {size} bytes to {to} (sha256 {sha256})"));
    Ok(())
}

impl Direction {
    fn of(from: PathBuf, to: PathBuf) -> Result<Self, Failure> {
        let location = |path: &PathBuf| match Location::parse(&path.to_string_lossy()) {
            Ok(Some(location)) if path.to_str().is_none() => {
                Err(Exit::Usage.because(format!("{location}: a path in a slot must be UTF-8")))
            }
            parsed => parsed.map_err(to_failure),
        };
        match (location(&from)?, location(&to)?) {
            (Some(from), Some(to)) => Ok(Self::BetweenSlots(from, to)),
            (Some(from), None) => Ok(Self::Download(from, FilePath::local(to))),
            (None, Some(to)) => Ok(Self::Upload(FilePath::local(from), to)),
            (None, None) => Err(Exit::Usage.because("both paths are local; one must be SLOT:PATH")),
        }
    }

    async fn copy(self, mux: &Mux, replace: bool, meter: &Meter) -> Result<Copied, FileFault> {
        match self {
            Self::Upload(from, to) => {
                let (file, mut reader) = Reader::open(from).await?;
                let size = file.size;
                let mut sink = wire::open(mux, Transfer::Write { to, replace, file }).await?;
                let outcome = copy_file(&mut reader, &mut sink, size, meter).await;
                if outcome.is_err() {
                    wire::send_outcome_and_wait(sink, &outcome).await;
                }
                outcome
            }
            Self::Download(from, to) => {
                wire::fetch(mux, from, meter, std::convert::identity, async |file| {
                    Ok(Writer::start(to, replace, file))
                })
                .await
            }
            Self::BetweenSlots(from, to) => {
                wire::delegate(mux, Transfer::Copy { from, to, replace }, meter).await
            }
        }
    }
}

fn to_failure(fault: FileFault) -> Failure {
    let exit = match fault {
        FileFault::Exists(_) => {
            return Exit::Failed.because(format!("{fault}; --force replaces it"));
        }
        FileFault::TooLong => Exit::Usage,
        FileFault::Forbidden | FileFault::Revoked => Exit::Denied,
        FileFault::NoSlot(_) => Exit::NotFound,
        FileFault::Limit(_) | FileFault::Busy => Exit::TryLater,
        _ => Exit::Failed,
    };
    exit.because(fault.to_string())
}
