//! Implements `greenroom login` and `logout`, which manage the account behind a server with
//! `oauth`.

use std::error::Error;
use std::io::{self, BufRead, Read};
use std::time::{Duration, SystemTime};

use awc::http::Method;
use clap::Args;
use greenroom_api::{LoggedOut, LoginLink, LoginStatus};
use greenroom_protocol::{Json, uri};
use serde_json::json;

use super::api::{Api, ApiArgs, admin_path, decode, server_route};
use super::connection::Routes;
use super::failure::{Exit, Failure, Outcome};
use super::output;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_LINE_BYTES: u64 = 32 << 10;
const CODE_ACCEPTED: &str = "The code is accepted. Press Continue in the browser.";

/// The arguments of `greenroom login`.
#[derive(Args)]
pub struct LoginArgs {
    /// The server
    name: String,
    /// Print the link, and do not wait for the login
    #[arg(long)]
    no_wait: bool,
    /// For a browser that cannot reach the gateway: paste back the address at which it ends
    #[arg(long, conflicts_with = "no_wait")]
    paste: bool,
    /// Hand back the code that a link's page shows, and do nothing else
    #[arg(long, conflicts_with_all = ["no_wait", "paste"])]
    code: Option<String>,
    #[command(flatten)]
    api: ApiArgs,
}

/// The arguments of `greenroom logout`.
#[derive(Args)]
pub struct LogoutArgs {
    /// The server
    name: String,
    /// End this user's login, in place of your own (for admins)
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    api: ApiArgs,
}

fn route(server: &str, action: &str) -> String {
    format!("v1/mcp/servers/{}/{action}", uri::segment(server))
}

/// Takes the user through a login, by a link, by a pasted address or by a code.
pub async fn login(args: LoginArgs) -> Outcome {
    let (api, name) = (args.api.open(Routes::Mcp)?, &args.name);
    if let Some(code) = &args.code {
        let status = send_code(&api, name, code).await?;
        return Ok(if args.api.json {
            output::json(&status)
        } else {
            output::print(CODE_ACCEPTED)
        }?);
    }
    let before: LoginStatus =
        decode(&api.request(Method::GET, &route(name, "login"), None).await?)?;
    let whom = match before.mode.as_str() {
        "shared" => "everybody who may use it".into(),
        _ => format!("the Greenroom user {}", output::escape(&before.user)),
    };
    let after = if args.paste {
        login_by_pasting(&api, &args, &whom).await?
    } else {
        let link =
            show_link(&api, &args, "login", &format!("To log in to {name} for {whom}")).await?;
        if args.no_wait {
            return Ok(());
        }
        output::print_stderr(
            "If your browser cannot reach that address, run this again with --paste.",
        );
        output::print_stderr("Type the code that the page shows, or enter your key on the page:");
        let mut done = std::pin::pin!(wait(&api, name, &before, &link));
        tokio::select! {
            done = &mut done => done?,
            () = relay_code(&api, name) => output::with_progress(|| "Waiting for the login".into(), done).await?,
        }
    };
    if args.api.json {
        return Ok(output::json(&after)?);
    }
    Ok(output::print(&format!("Logged in to {name}, for {whom}."))?)
}

async fn send_code(api: &Api, name: &str, code: &str) -> Result<Json, Failure> {
    let body = Json::of(&json!({"code": code}));
    api.request(Method::POST, &route(name, "login/confirm"), Some(body)).await
}

/// Sends each line that is typed, until one is accepted as the code or the input ends.
async fn relay_code(api: &Api, name: &str) {
    loop {
        // The runtime would wait at exit for a read on one of its own threads.
        let (sender, line) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(read_line()));
        let Ok(Ok(Some(code))) = line.await else { return };
        match send_code(api, name, &code).await {
            Ok(_) => return output::print_stderr(CODE_ACCEPTED),
            Err(failure) => output::print_stderr(&failure.to_string()),
        }
    }
}

async fn show_link(
    api: &Api,
    args: &LoginArgs,
    action: &str,
    purpose: &str,
) -> Result<LoginLink, Box<dyn Error>> {
    let reply = api.request(Method::POST, &route(&args.name, action), None).await?;
    let link: LoginLink = decode(&reply)?;
    if args.api.json {
        output::json(&reply)?;
    } else {
        let left = output::format_interval(SystemTime::now(), output::from_millis(link.expires_at));
        output::print(&format!(
            "{purpose}, open this in a browser within {left}:\n\n  {}\n",
            link.url
        ))?;
    }
    Ok(link)
}

/// Polls until there is a newer login than in `before`, the attempt fails or the link expires.
async fn wait(
    api: &Api,
    name: &str,
    before: &LoginStatus,
    link: &LoginLink,
) -> Result<Json, Failure> {
    // A link that is confirmed at its last moment leaves as long again for the provider.
    let left = output::from_millis(link.expires_at).duration_since(SystemTime::now());
    let deadline = output::from_millis(link.expires_at) + left.unwrap_or_default();
    loop {
        let reply = api.request(Method::GET, &route(name, "login"), None).await?;
        let now: LoginStatus = decode(&reply)?;
        let made_at = |status: &LoginStatus| status.login.as_ref().map(|login| login.at);
        if now.login.is_some() && made_at(&now) != made_at(before) {
            return Ok(reply);
        }
        let expired = (SystemTime::now() > deadline).then(|| "the link has expired".into());
        if let Some(cause) = now.last_error.or(expired) {
            return Err(Exit::Failed.because(format!("the login to {name} failed: {cause}")));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn login_by_pasting(api: &Api, args: &LoginArgs, whom: &str) -> Result<Json, Box<dyn Error>> {
    let name = &args.name;
    let answer = prompt(&format!("This connects your account at {name} for {whom}. Go on? [y/N]"))?;
    if !matches!(answer.to_lowercase().as_str(), "y" | "yes") {
        return Err(Exit::Failed.because("the login was not confirmed").into());
    }
    show_link(api, args, "login/begin", "To log in").await?;
    let mut url = prompt(
        "The browser ends at a page that may not load. Paste that page's whole address here:",
    )?;
    while !url.contains("state=") {
        url = prompt("That has no `state=` in it. Paste the whole of the address bar:")?;
    }
    let body = Json::of(&json!({"url": url}));
    Ok(api.request(Method::POST, &route(name, "login/finish"), Some(body)).await?)
}

fn prompt(question: &str) -> Result<String, Box<dyn Error>> {
    output::print_stderr(question);
    Ok(read_line()?.ok_or_else(|| Exit::Failed.because("the input ended before the login did"))?)
}

/// Reads a line from stdin, or returns None at the end of the input.
fn read_line() -> io::Result<Option<String>> {
    let mut line = String::new();
    let length = io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line)?;
    Ok((length > 0).then(|| line.trim().into()))
}

/// Ends the caller's login, or another user's through the admin API.
pub async fn logout(LogoutArgs { name, user, api: args }: LogoutArgs) -> Outcome {
    let (routes, path) = match user.as_deref().map(uri::segment) {
        Some(user) => {
            (Routes::Admin, admin_path(&format!("{}/logout?user={user}", server_route(&name))))
        }
        None => (Routes::Mcp, route(&name, "logout")),
    };
    let reply = args.open(routes)?.request(Method::POST, &path, None).await?;
    if args.json {
        return Ok(output::json(&reply)?);
    }
    let LoggedOut { logged_out } = decode(&reply)?;
    Ok(output::print(&if logged_out {
        format!("Logged out of {name}.")
    } else {
        format!("There was no login to {name}.")
    })?)
}
