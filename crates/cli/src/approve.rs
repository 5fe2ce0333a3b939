//! Implements `greenroom approve`, which shows what a server has changed and approves exactly that.

use std::io::{self, IsTerminal, Write};

use actix_web::http::Method;
use clap::Args;
use greenroom_api::{Change, Review};
use greenroom_protocol::{Json, Object};

use super::api::{ApiArgs, admin_path, decode, server_route};
use super::connection::Routes;
use super::failure::{Exit, Outcome};
use super::output;

/// The arguments of `greenroom approve`.
#[derive(Args)]
pub struct ApproveArgs {
    /// The server
    name: String,
    /// Do not ask. Without a terminal, nothing is approved unless this is given
    #[arg(long, short)]
    yes: bool,
    /// Show the difference, and approve nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    api: ApiArgs,
}

/// Formats the changes as differences, for a person to review.
fn diff(review: &Review) -> String {
    let lost = "The pins are lost, so there is nothing to compare with.\n";
    let changes = review.changes.iter().map(|Change { tool, change, lines }| {
        let subject = tool.as_ref().map_or("instructions".into(), |it| format!("tool {it}"));
        format!("{subject} ({change})\n{}\n", lines.join("\n"))
    });
    let lost = (review.state == "lost").then(|| lost.to_owned());
    lost.into_iter().chain(changes).collect::<Vec<_>>().join("\n")
}

/// Shows the withheld changes, and approves them if the user agrees.
pub async fn run(args: ApproveArgs) -> Outcome {
    let (api, name, json) = (args.api.open(Routes::Admin)?, &args.name, args.api.json);
    let reply = api.get(&format!("{}/approval", server_route(name))).await?;
    let review: Review = decode(&reply)?;
    let changes = output::count(review.changes.len(), "change");
    let approves = !args.dry_run && !review.changes.is_empty();
    let asks = approves && !args.yes && io::stdin().is_terminal();
    if !json && !review.changes.is_empty() {
        output::print(&diff(&review))?;
    }
    // Whoever is asked must have seen it, wherever the output goes.
    if asks && (json || !io::stdout().is_terminal()) {
        output::print_stderr(&diff(&review));
    }
    if approves && !args.yes && !asks {
        let cause =
            "nothing was approved, since there is no terminal to ask on; give --yes to approve";
        return Err(Exit::Failed.because(cause).into());
    }
    if asks && !confirm(&format!("Approve {changes} to {name}?"))? {
        return Err(Exit::Failed.because("nothing was approved").into());
    }
    if approves {
        let shown = Object::default().with("digest", Json::of(&review.digest)).to_json();
        let path = admin_path(&format!("{}/approve", server_route(name)));
        api.request(Method::POST, &path, Some(shown)).await?;
    }
    Ok(if json {
        output::json(&reply.object().unwrap_or_default().with("approved", Json::of(&approves)))
    } else if approves {
        output::print(&format!("Approved {changes} to {name}."))
    } else if review.changes.is_empty() {
        output::print(&format!("Nothing of {name} is withheld."))
    } else {
        output::print(&format!("Withheld: {changes} to {name}."))
    }?)
}

fn confirm(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{} [y/N] ", output::escape(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
