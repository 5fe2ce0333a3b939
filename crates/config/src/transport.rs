//! Reads how a server is reached: by a command to run, a URL to call, or a tunnel.

use std::collections::BTreeMap;

use actix_http::header::{HeaderName, HeaderValue};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use greenroom_protocol::spec::{Command, Endpoint, HttpFlavor, Slot, Transport};
use percent_encoding::percent_decode_str;
use url::Url;

use super::env_file::Variables;
use super::error::Result;
use super::field::Field;
use super::section::{Keys, Section};
use super::tree::Value;

/// The spellings of `type`, with `None` for stdio.
const TYPES: &[(&str, Option<HttpFlavor>)] = &[
    ("stdio", None),
    ("http", Some(HttpFlavor::Streamable)),
    ("streamable-http", Some(HttpFlavor::Streamable)),
    ("streamable_http", Some(HttpFlavor::Streamable)),
    ("streamableHttp", Some(HttpFlavor::Streamable)),
    ("sse", Some(HttpFlavor::Sse)),
];

const HOP_BY_HOP: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Reads a server's transport. `from_file` has the variables of its own `envFile`.
pub fn read(server: Field, section: &Section, from_file: &Variables) -> Result<Transport> {
    if let Some(tunnel) = section.written("tunnel") {
        return slot(tunnel, section).map(Transport::Tunnel);
    }
    let url = section.either("url", "serverUrl")?.map(reachable).transpose()?;
    let stated =
        section.either("type", "transport")?.map(|field| field.choice(TYPES)).transpose()?;
    match (stated, section.field("command"), url) {
        (None, Some(_), Some(_)) => Err(server.error("has both a `command` and a `url`; keep one")),
        (None | Some(None), Some(program), _) => {
            warn_unused(section, &["url", "serverUrl", "headers", "forwardHeaders"], "a command");
            command(program, section, from_file).map(Transport::Stdio)
        }
        (None | Some(Some(_)), _, Some(url)) => {
            warn_unused(
                section,
                &["command", "args", "env", "inheritEnv", "cwd", "sandbox"],
                "a URL",
            );
            endpoint(url, stated.flatten(), section).map(Transport::Http)
        }
        (Some(None), None, _) => Err(server.error("has the type stdio, so it needs a `command`")),
        (Some(Some(_)), _, None) => Err(server.error("has an HTTP type, so it needs a `url`")),
        (None, None, None) => Err(server.error("needs a `command` or a `url`")),
    }
}

fn slot(field: Field, server: &Section) -> Result<Slot> {
    if let Some(other) = ["command", "url", "serverUrl"].iter().find_map(|key| server.field(key)) {
        return Err(other.error("cannot stand beside `tunnel`; give it to `greenroom attach`"));
    }
    warn_unused(
        server,
        &["type", "transport", "args", "env", "inheritEnv", "cwd", "sandbox"],
        "a tunnel",
    );
    let needs_user = || field.error("needs the `user` whose key may fill it, as in {user: alice}");
    if field.node.entries().is_empty() {
        return Err(needs_user());
    }
    Ok(Slot {
        user: Section::new(field, &["user"])?.get("user", Field::word)?.ok_or_else(needs_user)?,
        headers: server.get("headers", headers)?.unwrap_or_default(),
        forward_headers: forward_headers(server)?,
        sets_isolation: server.field("isolation").is_some(),
    })
}

/// Refuses the transports that some clients have and the gateway lacks.
fn reachable(url: Field) -> Result<Field> {
    match url.raw()?.split_once("://") {
        Some((scheme @ ("ws" | "wss" | "unix" | "pipe"), _)) => {
            Err(url.location.unavailable(format!("the gateway cannot reach a {scheme}:// URL")))
        }
        _ => Ok(url),
    }
}

fn warn_unused(section: &Section, keys: Keys, kind: &str) {
    for field in keys.iter().filter_map(|key| section.field(key)) {
        field.warn(format!("ignoring `{}`, since this server is reached by {kind}", field.key));
    }
}

fn command(field: Field, section: &Section, from_file: &Variables) -> Result<Command> {
    let mut env = from_file.clone();
    for entry in section.get("env", Field::pairs)?.unwrap_or_default() {
        if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
            return Err(entry.error("is not a variable's name; write `NAME: value`"));
        }
        match entry.node.value {
            Value::Null => env.remove(entry.key),
            _ => env.insert(entry.key.into(), entry.text()?),
        };
    }
    let with_env = field.scope.with(&env);
    let args = section.within(&with_env).get("args", |args| args.list(Field::text))?;
    // To YAML a lone `~` is null, but here it is the home folder.
    let tilde = section.written("cwd").filter(|cwd| cwd.node.scalar() == Some("~"));
    let cwd = tilde.or(section.field("cwd")).map(Field::path).transpose()?;

    let mut command = Command {
        program: field.word()?,
        args: args.unwrap_or_default(),
        env,
        inherit_env: section.get("inheritEnv", Field::flag)?.unwrap_or(false),
        cwd: cwd.unwrap_or_else(|| field.scope.folder.clone()),
        sandbox: super::sandbox::read(section)?,
    };
    split_command_line(&mut command);
    if command.program.contains('/') {
        // Clients look in `cwd`, while our other paths start at the config.
        let in_cwd = command.cwd.join(&command.program);
        let path = if in_cwd.exists() { in_cwd } else { field.scope.resolve(&command.program) };
        command.program = super::scope::absolute(&path).to_string_lossy().into();
    }
    Ok(command)
}

/// Splits a `command` such as `npx -y server`, since some clients take a whole command line there.
fn split_command_line(command: &mut Command) {
    if command.args.is_empty()
        && !command.cwd.join(&command.program).exists()
        && let Some([program, args @ ..]) = shlex::split(&command.program).as_deref()
        && !args.is_empty()
        && (!program.contains('/') || command.cwd.join(program).is_file())
    {
        (command.program, command.args) = (program.clone(), args.to_vec());
    }
}

fn endpoint(field: Field, flavor: Option<HttpFlavor>, section: &Section) -> Result<Endpoint> {
    let mut url = field.url()?;
    let mut headers = section.get("headers", headers)?.unwrap_or_default();
    move_credentials(&mut url, &mut headers);
    Ok(Endpoint {
        url,
        flavor,
        headers,
        forward_headers: forward_headers(section)?,
        extra_roots: None,
    })
}

fn forward_headers(server: &Section) -> Result<Vec<String>> {
    Ok(server.get("forwardHeaders", |names| names.list(forwarded))?.unwrap_or_default())
}

/// Moves the URL's credentials to an `Authorization` header, unless one was written.
pub(super) fn move_credentials(url: &mut Url, headers: &mut BTreeMap<String, String>) {
    if let Some(credentials) = take_credentials(url) {
        headers.entry("authorization".into()).or_insert(credentials);
    }
}

/// Takes `user:password@` out of the URL, as the value of an `Authorization` header.
pub(super) fn take_credentials(url: &mut Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).ok()?;
    let decoded: Vec<u8> = percent_decode_str(&pair).collect();
    (pair != ":").then(|| format!("Basic {}", STANDARD.encode(decoded)))
}

/// Reads a map of headers, with their names in lower case.
pub(super) fn headers(field: Field) -> Result<BTreeMap<String, String>> {
    let mut headers = BTreeMap::new();
    for entry in field.pairs()? {
        let name = header_name(entry.key).ok_or_else(|| {
            entry.location.error("this is not a header's name; write `Name: value` in `headers`")
        })?;
        let value = entry.text()?.trim().to_owned();
        if !value.is_ascii() || HeaderValue::from_str(&value).is_err() {
            return Err(
                entry.error("must be printable ASCII, with no line break or no-break space")
            );
        }
        if describes_the_message(&name) || name == "mcp-session-id" {
            entry.warn(format!("ignoring the header `{}`, which the gateway sets", entry.key));
        } else if headers.insert(name, value).is_some() {
            return Err(entry.error("is a duplicate; the case of a header's name does not count"));
        }
    }
    Ok(headers)
}

fn forwarded(field: Field) -> Result<String> {
    let name = header_name(&field.word()?)
        .ok_or_else(|| field.error("takes the names of headers, such as X-Request-Id"))?;
    if describes_the_message(&name) || name == "host" || name.starts_with("mcp-") {
        return Err(field.error(format!("cannot forward `{name}`, which the gateway sets")));
    }
    Ok(name)
}

fn header_name(text: &str) -> Option<String> {
    HeaderName::try_from(text).ok().map(|name| name.as_str().into())
}

fn describes_the_message(name: &str) -> bool {
    HOP_BY_HOP.contains(&name) || name.starts_with("content-")
}
