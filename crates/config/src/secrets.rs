//! Finds the values in a server's entry that could be secrets, so that they can be masked in
//! its log, where masking too much is the lesser harm. In its replies only credentials are masked.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use greenroom_protocol::redact::{credentials_in, hex_tokens_in, is_secret_name, is_token_like};
use greenroom_protocol::spec::{Command, Transport};
use percent_encoding::percent_decode_str;
use url::Url;

use super::env_file::{Variables, is_harmless};
use super::masking::{self, MIN_MASKED_LENGTH};
use super::scope::Scope;

/// The deepest nesting of pairs within pairs that is examined. The rest counts as one secret.
const MAX_DEPTH: usize = 32;

const SECRET_PARTS: &[&str] =
    &["auth", "bearer", "cookie", "credential", "key", "pass", "private", "secret", "token"];
/// These count only as whole words: `GITHUB_PAT` is a secret, and `PYTHONPATH` is not.
const SECRET_WORDS: &[&str] = &["dsn", "jwt", "pat", "pw", "pwd", "webhook"];
/// These are settings, whatever their names suggest.
const SWITCH_VALUES: &[&str] = &["auto", "basic", "false", "none", "null", "off", "true", "yes"];

/// Returns the values that may be secrets, the longest first, so that masking one never leaves part
/// of another showing.
pub fn gather(transport: &Transport, scope: &Scope, from_file: &Variables) -> Vec<String> {
    let mut secrets = for_log(transport, scope, from_file);
    secrets.retain(|secret| secret.len() >= MIN_MASKED_LENGTH);
    secrets
}

/// Returns the credentials that can be told only by the variable or the file that they came from.
///
/// Either its name says so, or the value is a UUID or long hex that was kept out of the config and
/// that the server is given in a header, its URL or its environment.
pub fn substituted_credentials(
    transport: &Transport,
    scope: &Scope,
    from_file: &Variables,
) -> Vec<String> {
    let substitutions = scope.substitutions();
    let by_name = substitutions.iter().flat_map(|(name, value)| {
        // In a file's path the secret word may be anywhere, as in `/run/secrets/acme`.
        let is_secret_file = name.contains(['/', '.']) && is_secret_name(name);
        credentials_in(if is_secret_file { "secret" } else { name }, value)
    });
    let given: Vec<&str> = match transport {
        Transport::Stdio(command) => command.env.values().map(String::as_str).collect(),
        Transport::Http(endpoint) => {
            endpoint.headers.values().map(String::as_str).chain([endpoint.url.as_str()]).collect()
        }
        Transport::Tunnel(slot) => slot.headers.values().map(String::as_str).collect(),
        Transport::Invalid(_) => Vec::new(),
    };
    let supplied = substitutions.iter().map(|(_, value)| value).chain(from_file.values());
    let tokens = supplied.flat_map(|value| hex_tokens_in(value));
    let tokens = tokens.filter(|token| given.iter().any(|value| value.contains(token)));
    BTreeSet::from_iter(by_name.chain(tokens.map(Into::into))).into_iter().collect()
}

/// Returns what `gather` does, and the short values that are sure to be secrets.
pub fn for_log(transport: &Transport, scope: &Scope, from_file: &Variables) -> Vec<String> {
    let mut found = SecretCollector::default();
    let filed = from_file.iter().filter(|(name, _)| !is_harmless(name)).map(|(_, value)| value);
    scope.substituted().iter().chain(filed).for_each(|value| found.secret(value));
    scope.substitutions().iter().for_each(|(name, value)| found.named(name, value));
    match transport {
        Transport::Stdio(command) => found.in_command(command),
        Transport::Http(endpoint) => {
            found.in_url(&endpoint.url);
            endpoint.headers.iter().for_each(|(name, value)| found.header(name, value));
        }
        Transport::Tunnel(slot) => {
            slot.headers.iter().for_each(|(name, value)| found.header(name, value))
        }
        Transport::Invalid(_) => {}
    }
    let folders = [dirs::home_dir(), Some(scope.folder.clone())];
    let is_folder = |value: &str| folders.iter().flatten().any(|folder| folder == Path::new(value));
    let mut secrets: Vec<_> = found
        .values
        .into_iter()
        .filter(|value| value.len() >= MIN_MASKED_LENGTH && !is_folder(value))
        .chain(found.short)
        .collect();
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets
}

fn looks_secret(name: &str) -> bool {
    let lower = name.to_lowercase();
    let hinted = SECRET_PARTS.iter().any(|part| lower.contains(part))
        || lower.split(['_', '-', '.']).any(|word| SECRET_WORDS.contains(&word));
    hinted && !is_harmless(name)
}

/// The values that have been found so far.
#[derive(Default)]
struct SecretCollector {
    values: BTreeSet<String>,
    short: BTreeSet<String>,
    depth: usize,
}

impl SecretCollector {
    /// Keeps a value that is sure to be a secret, however short it is.
    fn certain(&mut self, value: &str) {
        if value.len() >= MIN_MASKED_LENGTH {
            self.values.insert(value.into());
        } else if !value.is_empty() && !SWITCH_VALUES.contains(&value.to_lowercase().as_str()) {
            self.short.insert(value.into());
        }
    }

    fn named(&mut self, name: &str, value: &str) {
        if is_secret_name(name) && !is_harmless(name) {
            self.certain(value.trim());
        }
    }

    fn header(&mut self, name: &str, value: &str) {
        self.named(name, value.split_once(' ').map_or(value, |(_scheme, token)| token));
        self.secret(value);
    }

    /// Keeps the value, and the parts of it that a server might print alone.
    fn secret(&mut self, value: &str) {
        let value = value.trim();
        self.values.insert(value.into());
        self.values.extend(value.lines().map(|line| line.trim().into()));
        if let Some((scheme, token)) = value.split_once(' ')
            && scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
        {
            self.values.insert(token.trim().into());
            if scheme.eq_ignore_ascii_case("basic") {
                self.in_basic_credentials(token.trim());
            }
        }
        self.in_text(value);
    }

    fn in_basic_credentials(&mut self, token: &str) {
        let pair = STANDARD.decode(token).unwrap_or_default();
        if let Some((user, password)) = String::from_utf8_lossy(&pair).split_once(':') {
            self.certain(if password.is_empty() { user } else { password });
        }
    }

    fn in_command(&mut self, command: &Command) {
        command.env.iter().for_each(|(name, value)| self.in_pair(name, value));
        if command.inherit_env {
            for (name, value) in env::vars_os() {
                self.in_pair(&name.to_string_lossy(), &value.to_string_lossy());
            }
        }
        self.in_args(&command.args);
        // A server that rejects its arguments often prints them.
        self.values.extend(masking::command_line(&command.program, &command.args).suspects);
    }

    fn in_args(&mut self, args: &[String]) {
        args.iter().for_each(|arg| self.in_text(arg));
        for [flag, value] in args.array_windows() {
            if flag.starts_with('-') && !flag.contains('=') && !value.starts_with("--") {
                self.in_pair(flag, value);
            }
            if flag == "-c"
                && let Some(script) = shlex::split(value)
            {
                self.in_args(&script);
            }
        }
    }

    fn in_pair(&mut self, name: &str, value: &str) {
        self.depth += 1;
        self.named(name, value);
        match self.depth {
            MAX_DEPTH.. => _ = self.values.insert(value.into()),
            _ if looks_secret(name) || is_token_like(value) => self.secret(value),
            _ => self.in_text(value),
        }
        self.depth -= 1;
    }

    /// Looks inside a URL, a JSON object, `name=value` or `Name: value`.
    fn in_text(&mut self, text: &str) {
        if let Some(url) = Url::parse(text).ok().filter(Url::has_host) {
            self.in_url(&url);
        } else if let Ok(serde_json::Value::Object(object)) = serde_json::from_str(text) {
            for (name, value) in object {
                self.in_pair(&name, &value.as_str().map_or_else(|| value.to_string(), Into::into));
            }
        } else if !text.contains('\n') {
            for (name, value) in text.split(';').filter_map(|pair| pair.split_once(['=', ':'])) {
                self.in_pair(name, value.trim());
            }
        }
    }

    fn in_url(&mut self, url: &Url) {
        let pairs = url.query().unwrap_or_default().split('&');
        let values = pairs.filter_map(|pair| pair.splitn(2, '=').last());
        // Some hosted servers put the token in the path.
        let is_token = |segment: &&str| masking::looks_generated(segment);
        let segments = url.path().split('/').filter(is_token);
        self.certain(url.password().unwrap_or_default());
        // A user name with no password is a token.
        for part in values.chain(segments).chain([url.password().unwrap_or(url.username())]) {
            self.values.extend([part.into(), percent_decode_str(part).decode_utf8_lossy().into()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015";
    const UUID: &str = "3f2b8c1e-9d4a-4b7e-8c21-5a6f7e8d9c0b";

    #[test]
    fn hex_and_uuids_are_credentials_if_they_were_kept_out_of_the_config() {
        let url = "https://example.com/mcp";
        for (entry, expected) in [
            (json!({"url": url, "headers": {"X-Acme": "${ACME}"}}), &[HEX][..]),
            (json!({"url": "https://example.com/${file:route}/mcp"}), &[UUID]),
            (json!({"command": "a", "env": {"ACME": "${ACME}"}}), &[HEX]),
            (json!({"command": "a", "envFile": "env"}), &[HEX]),
            (json!({"command": "a", "env": {"ACME": "${file:secrets/acme}"}}), &["hunter2"]),
            (json!({"command": "a", "args": ["--commit", "${ACME}"]}), &[]),
            (json!({"command": "a", "env": {"TENANT_ID": UUID}}), &[]),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let write =
                |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
            std::fs::create_dir(folder.path().join("secrets")).unwrap();
            write("secrets/acme", "hunter2");
            write("env", &format!("ACME={HEX}"));
            write("route", UUID);
            write(
                "config.json",
                &json!({"envFile": "env", "mcpServers": {"a": entry}}).to_string(),
            );
            let config = crate::load(Some(&folder.path().join("config.json"))).unwrap();
            assert_eq!(config.servers[0].credentials, expected, "{entry}");
        }
    }
}
