//! What the admin API says of the gateway, its servers and its providers, and how a person reads it.

use std::io;
use std::time::SystemTime;

use greenroom_api::{LoginReport, OAuthReport, ServerReport};

use super::output::{self, Cell, Mood, moment, span};

pub fn ago(millis: u64) -> String {
    format!("{} ago", span(moment(millis), SystemTime::now()))
}

pub fn login(server: &ServerReport) -> Option<(&'static str, String)> {
    let OAuthReport { logins, shared, .. } = server.oauth.as_ref()?;
    let text = match shared {
        Some(LoginReport { by, at, .. }) => {
            format!("shared, made by {} {}", output::inert(by), ago(*at))
        }
        None => output::count(logins.filter(|it| *it > 0 && server.has_user_logins())?, "user"),
    };
    Some(("login", text))
}

pub fn withheld(server: &ServerReport) -> Option<(&'static str, String)> {
    let changes = output::count(server.withheld.filter(|it| *it > 0)?, "change");
    let name = shlex::try_quote(&server.name).unwrap_or("NAME".into());
    Some(("withheld", format!("{changes}; review with `greenroom approve {name}`")))
}

/// Says in a word or two what confines the server, if it is a process of the gateway's.
pub fn sandbox_cell(server: &ServerReport) -> Cell {
    let Some(sandbox) = &server.sandbox else { return Cell::maybe(None) };
    let text = match (sandbox.mechanisms.is_empty(), sandbox.read.is_some(), sandbox.network) {
        (true, ..) if sandbox.enabled => return Cell::text("unavailable").colored(Mood::Bad),
        (true, ..) => return Cell::text("off").colored(Mood::Doubtful),
        (false, false, true) => "on",
        (false, false, false) => "no network",
        (false, true, true) => "narrowed",
        (false, true, false) => "narrowed, no network",
    };
    Cell::text(text)
}

/// Gives the details of the server's sandbox.
pub fn sandbox_details(server: &ServerReport) -> Vec<(&'static str, String)> {
    let Some(sandbox) = &server.sandbox else { return Vec::new() };
    let lists = [
        ("confined by", Some(&sandbox.mechanisms)),
        ("reads", sandbox.read.as_ref()),
        ("writes", sandbox.write.as_ref()),
        ("no new files in", Some(&sandbox.no_new_files_in)),
    ];
    let filled = |(label, list): (_, Option<&Vec<String>>)| {
        Some((label, list.filter(|it| !it.is_empty())?.join(", ")))
    };
    lists.into_iter().filter_map(filled).collect()
}

/// Gives what weakens the server's sandbox.
pub fn sandbox_warnings(server: &ServerReport) -> &[String] {
    server.sandbox.as_ref().map_or(&[], |sandbox| &sandbox.warnings)
}

pub fn state_cell(server: &ServerReport) -> Cell {
    let cell = Cell::text(&server.state);
    match server.state.as_str() {
        _ if server.is_down() => cell.colored(Mood::Bad),
        "ready" | "idle" if server.last_error.is_none() => cell.colored(Mood::Good),
        _ => cell.colored(Mood::Doubtful),
    }
}

pub fn versions(server: &ServerReport) -> Option<String> {
    let version = server.version.as_deref();
    match &server.previous_version {
        Some(previous) => Some(format!("{} (was {previous})", version.unwrap_or("unknown"))),
        None => version.map(String::from),
    }
}

/// What has gone wrong, and what to do. Empty for a server with a clean record.
pub fn problems(server: &ServerReport) -> Vec<(&'static str, String)> {
    let exit = server.last_exit.as_ref().map(|exit| format!("{}: {}", ago(exit.at), exit.cause));
    let retry = server.next_retry.map(|at| format!("in {}", span(SystemTime::now(), moment(at))));
    let all = [
        ("error", server.last_error.clone()),
        ("last exit", exit),
        ("next retry", retry),
        ("next step", server.advice.clone()),
    ];
    all.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

pub fn print(server: &ServerReport) -> io::Result<()> {
    let details = [
        Some(server.transport.clone()),
        versions(server).map(|versions| format!("version {versions}")),
        server.pid.map(|pid| format!("pid {pid}")),
        (server.state == "ready").then(|| output::count(server.tools, "tool")),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    output::say(&output::inert(&format!("{}: {} ({details})", server.name, server.state)))
}
