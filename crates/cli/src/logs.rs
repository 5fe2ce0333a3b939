//! Implements `greenroom logs`, which shows what a server has printed and what has happened to it.

use std::io;
use std::time::Duration;

use clap::Args;
use greenroom_api::{ErrorCode, LogLine, ServerLog};

use super::api::{Api, ApiArgs, decode, server_route};
use super::connection::Routes;
use super::failure::{Exit, Failure, Outcome};
use super::nodes::NodeArg;
use super::output;

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// The arguments of `greenroom logs`.
#[derive(Args)]
pub struct LogsArgs {
    /// The server
    name: String,
    /// Keep printing new lines, through restarts of the server and of the gateway
    #[arg(short, long)]
    follow: bool,
    /// Begin with only the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    #[command(flatten)]
    node: NodeArg,
    #[command(flatten)]
    api: ApiArgs,
}

/// Prints the log, and follows it if asked to.
pub async fn run(args: LogsArgs) -> Outcome {
    let (api, route) = (args.api.open(Routes::Admin)?, server_route(&args.name));
    let mut reader = LogReader { api, route, node: args.node, last: None };
    let mut lines = reader.next_lines().await?;
    lines.drain(..lines.len().saturating_sub(args.lines.unwrap_or(usize::MAX)));
    if args.api.json && !args.follow {
        return Ok(output::json(&ServerLog { lines, node: reader.node.node })?);
    }
    if let Some(node) = &reader.node.node {
        output::print_stderr(&format!("The log of the node {node}."));
    }
    print(&lines, args.api.json)?;
    if args.follow { follow(reader, args.api.json).await } else { Ok(()) }
}

async fn follow(mut reader: LogReader, as_json: bool) -> Outcome {
    let mut is_unreachable = false;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        match reader.next_lines().await {
            Ok(lines) => {
                is_unreachable = false;
                print(&lines, as_json)?;
            }
            // The node has gone. Once it is back, it has the same name and a new id.
            Err(failure) if failure.code == Some(ErrorCode::UnknownNode) => {
                let id = reader.node.node.as_ref();
                if let Some((name, _)) = id.and_then(|id| id.rsplit_once('/')) {
                    output::print_stderr(&format!("The node {name} has left; waiting for it."));
                    reader.node.node = Some(name.into());
                }
            }
            Err(failure) if !matches!(failure.exit, Exit::Unreachable | Exit::TryLater) => {
                return Err(failure.into());
            }
            Err(_) if is_unreachable => {}
            Err(_) => {
                is_unreachable = true;
                output::print_stderr("The gateway does not answer; waiting for it.");
            }
        }
    }
}

fn print(lines: &[LogLine], as_json: bool) -> io::Result<()> {
    lines.iter().try_for_each(|line| {
        if as_json {
            return output::json(line);
        }
        let time = humantime::format_rfc3339_millis(output::from_millis(line.at));
        output::print(&format!("{time} {:<7} {}", line.source, output::escape(&line.text)))
    })
}

/// Reads one server's log in successive requests.
struct LogReader {
    api: Api,
    route: String,
    /// In a cluster this becomes the first node to answer, whichever node a balancer picks
    /// afterwards.
    node: NodeArg,
    last: Option<LogLine>,
}

impl LogReader {
    /// Returns the lines that it has not returned before.
    async fn next_lines(&mut self) -> Result<Vec<LogLine>, Failure> {
        // Asking for the last line again shows whether this is still the same log.
        let mut lines =
            self.after(self.last.as_ref().map_or(0, |last| last.seq.saturating_sub(1))).await?;
        if self.last.is_some() && lines.first() == self.last.as_ref() {
            lines.remove(0);
        } else if self.last.take().is_some() {
            output::print_stderr(
                "The log has begun anew, or its lines came too fast to show them all.",
            );
            lines = self.after(0).await?;
        }
        self.last = lines.last().cloned().or(self.last.take());
        Ok(lines)
    }

    async fn after(&mut self, seq: u64) -> Result<Vec<LogLine>, Failure> {
        let route = self.node.add_to(&format!("{}/logs?after={seq}", self.route));
        let ServerLog { lines, node } = decode(&self.api.get(&route).await?)?;
        self.node.node = node;
        Ok(lines)
    }
}
