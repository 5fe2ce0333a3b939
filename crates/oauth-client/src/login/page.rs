//! Renders the pages of a login. They run no script and load nothing.

use std::sync::LazyLock;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, HttpResponseBuilder, ResponseError};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use greenroom_actors::Listing;
use greenroom_config as config;
use greenroom_protocol::spec::Transport;
use url::Url;

use super::error::LoginError;
use super::request::LoginRequest;

const STYLE: &str = include_str!("page.css");
const ICON: &str = include_str!("icon.svg");

/// The policy of every page. It has no `form-action`, which browsers also apply to the redirect to the
/// provider.
static CONTENT_SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = STANDARD.encode(config::digest(STYLE));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; base-uri 'none'; frame-ancestors 'none'"
    )
});

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '&' | '<' | '>' | '"' | '\'' => escaped += &format!("&#{};", u32::from(c)),
            // These would reorder the text around them.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => escaped.push('\u{fffd}'),
            _ => escaped.push(c),
        }
    }
    escaped
}

fn with_security_headers(status: StatusCode) -> HttpResponseBuilder {
    let mut response = HttpResponse::build(status);
    response
        .insert_header((header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY.as_str()))
        .insert_header((header::X_FRAME_OPTIONS, "DENY"))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        // Under `no-referrer`, the page's own form would come with `Origin: null`.
        .insert_header((header::REFERRER_POLICY, "same-origin"));
    response
}

/// Renders a page. `title` and `body` are markup, and are not escaped.
fn page(status: StatusCode, title: &str, body: &str) -> HttpResponse {
    with_security_headers(status).content_type("text/html; charset=utf-8").body(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="robots" content="noindex">
<title>{title} · Greenroom</title>
<style>{STYLE}</style>
<main>
<header>{ICON}Greenroom</header>
<h1>{title}</h1>
{body}
</main>
</html>
"#
    ))
}

/// Returns the names of the server and the user, as markup.
fn names(login: &LoginRequest) -> (String, String) {
    (escape(login.server()), escape(greenroom_config::principal_id::subject(login.principal.id())))
}

/// What the page shows to a browser that is not yet known to be the user's.
pub struct CodePrompt {
    pub code: String,
    /// Why the last press of the button was refused.
    pub error: Option<LoginError>,
}

fn code_prompt(login: &LoginRequest, CodePrompt { code, error }: &CodePrompt) -> String {
    let (server, user) = names(login);
    let error = error.as_ref().map(|it| escape(&it.to_string()));
    let error = error.map(|it| format!(r#"<p class="failure" role="alert">{it}.</p>"#));
    let (error, tool) = (error.unwrap_or_default(), escape(&Listing::login_name(login.server())));
    let credential = if login.has_token() { "access token" } else { "key" };
    format!(
        r#"<h2>First, prove that you are {user}</h2>
{error}
<p>Type this code where <code>greenroom login {server}</code> is waiting, or ask your assistant to call <code>{tool}</code> with it. Then continue here.</p>
<output aria-label="Code">{code}</output>
<p class="caution">Give the code to nobody else. If somebody sent you this link, or asks for the code, close this page.</p>
<label>Or enter your Greenroom {credential}<input type="password" name="key" autocomplete="off"></label>"#
    )
}

/// Renders a link's page, which asks the user to confirm the login.
pub fn confirmation(login: &LoginRequest, prompt: Option<CodePrompt>) -> HttpResponse {
    let (server, user) = names(login);
    let host = match &login.grant_owner.spec.transport {
        Transport::Http(endpoint) => endpoint.url.host_str().unwrap_or_default(),
        Transport::Stdio(_) | Transport::Tunnel(_) | Transport::Invalid(_) => "",
    };
    let host = escape(host);
    let who = if login.is_shared() {
        format!("<b>Everybody</b> who may use {server} through this gateway")
    } else {
        format!("The Greenroom user <b>{user}</b>")
    };
    let fields = prompt.as_ref().map(|it| code_prompt(login, it)).unwrap_or_default();
    let status = prompt.and_then(|it| it.error).map_or(StatusCode::OK, |it| it.status_code());
    let body = format!(
        r#"<dl>
<dt>Greenroom user</dt><dd>{user}</dd>
<dt>Server</dt><dd>{server} <small>{host}</small></dd>
</dl>
<p>{who} will be able to act as the account that you log in with next.</p>
<form method="post">{fields}<button>Continue as {user}</button></form>"#
    );
    page(status, &format!("Connect your account to {server}"), &body)
}

/// Sends the browser to the provider.
pub fn redirect(provider: &Url) -> HttpResponse {
    with_security_headers(StatusCode::SEE_OTHER)
        .insert_header((header::LOCATION, provider.as_str()))
        .finish()
}

/// Renders the page that tells the user to paste its address into their terminal.
pub fn paste_back(login: &LoginRequest) -> HttpResponse {
    let (server, user) = names(login);
    let body = format!(
        r#"<p>Copy this page's address from the address bar, and paste it where <code>greenroom login</code> is waiting.</p>
<p class="caution">That lets the Greenroom user <b>{user}</b> act as you on {server}. If you did not run the command yourself, close this page and give the address to nobody.</p>"#
    );
    page(StatusCode::OK, "Finish in your terminal", &body)
}

/// Renders the page of a login that has succeeded.
pub fn success(login: &LoginRequest) -> HttpResponse {
    let (server, user) = names(login);
    let who = if login.is_shared() { "everybody who may use it" } else { &user };
    let body = format!("<p>Its tools now work for <b>{who}</b>. You can close this page.</p>");
    page(StatusCode::OK, &format!("{server} is connected"), &body)
}

/// Renders the page of a login that has failed.
pub fn failure(error: &LoginError) -> HttpResponse {
    let body = format!(r#"<p class="failure">{}</p>"#, escape(&error.to_string()));
    page(error.status_code(), "The login did not go through", &body)
}
