//! Tells credentials from the other values of a config, such as paths, host names and plain words.
//!
//! What is picked here is masked in users' data, so a wrong pick does harm too.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// Settings nested deeper than this, such as JSON in a query in JSON, are not opened.
const MAX_DEPTH: usize = 8;

/// A word of a name counts if it ends with one of these, as `PGPASSWORD` and `apikey` do.
const SECRET_ENDINGS: &[&str] = &[
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "key",
    "keys",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "secrets",
    "signature",
    "token",
    "tokens",
];
const SECRET_WORDS: &[&str] = &["auth", "creds", "jwt", "pass", "pat", "pw", "pwd", "sig"];
/// A name that ends with one of these words describes a secret, or names something else.
const DESCRIPTIVE_WORDS: &[&str] = &[
    "account",
    "algorithm",
    "arn",
    "audience",
    "bucket",
    "database",
    "db",
    "dir",
    "directory",
    "domain",
    "email",
    "endpoint",
    "env",
    "file",
    "folder",
    "header",
    "host",
    "id",
    "ids",
    "issuer",
    "method",
    "mode",
    "model",
    "name",
    "org",
    "organization",
    "path",
    "port",
    "prefix",
    "project",
    "provider",
    "region",
    "scope",
    "scopes",
    "sock",
    "ttl",
    "type",
    "uri",
    "url",
    "user",
    "username",
    "vault",
    "version",
];
/// A key that follows one of these words is not a secret.
const PUBLIC_KEYS: &[&str] =
    &["cache", "issue", "partition", "primary", "project", "public", "sort", "space"];
/// A name that starts with one of these words is that of a switch.
const SWITCH_WORDS: &[&str] = &["allow", "disable", "enable", "no", "require", "skip", "use"];
/// These stand where a secret could, as a mode, a placeholder or a product's default password.
const COMMON_VALUES: &str = "anonymous api-key api_key clickhouse development elasticsearch \
    interactive kerberos minioadmin not-needed oauth2 placeholder postgresql production undefined";
const TOKEN_PREFIXES: &[&str] = &[
    "AIza",
    "dapi",
    "eyJ",
    "gho_",
    "ghp_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "gr_",
    "gsk_",
    "hf_",
    "lin_api_",
    "npm_",
    "ntn_",
    "pplx-",
    "pypi-",
    "rk_live_",
    "rk_test_",
    "sbp_",
    "secret_",
    "shpat_",
    "sk-",
    "sk_",
    "sntry",
    "tvly-",
    "whsec_",
    "xai-",
    "xapp-",
    "xoxb-",
    "xoxp-",
];

/// Returns the credentials in a setting: a header, a variable, a flag's value or a URL.
///
/// `name` is empty if the value has none. For a value that is known to be a secret, pass `"secret"`.
/// The result has the parts that a peer might quote alone, such as the token without `Bearer `.
pub fn credentials_in(name: &str, value: &str) -> Vec<String> {
    let mut found = Found::default();
    found.setting(name, value, 0);
    found.0.into_iter().collect()
}

/// Returns the credentials in a command's arguments, and in any shell script among them.
pub fn credentials_in_args(args: &[String]) -> Vec<String> {
    fn unquoted(word: &str) -> &str {
        let word = word.trim_matches(['"', '\'', ';']);
        if word.contains('$') { "" } else { word }
    }
    let mut found = Found::default();
    found.arguments(args.iter().map(String::as_str));
    for script in args.iter().filter(|arg| arg.contains(' ')) {
        found.arguments(script.split_whitespace().map(unquoted));
    }
    found.0.into_iter().collect()
}

/// Returns true if a header, variable or flag of this name is meant to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    let is_secret = |word: &String| {
        SECRET_WORDS.contains(&word.as_str()) || SECRET_ENDINGS.iter().any(|it| word.ends_with(it))
    };
    words.iter().any(is_secret) && !is_descriptive(&words)
}

/// Returns true if a value that is meant as a secret is unlikely to occur in ordinary data.
///
/// Paths, and weak passwords such as `postgres` or `123456`, are not: masking them would garble results.
pub fn is_credential_like(value: &str) -> bool {
    let is_word = value.chars().skip(1).all(char::is_lowercase)
        || value.chars().all(char::is_uppercase)
        || value.chars().all(|letter| letter.is_ascii_digit());
    value.len() >= if is_word { 9 } else { 6 }
        && !is_path(value)
        && !COMMON_VALUES.split(' ').any(|word| word.eq_ignore_ascii_case(value))
}

/// Returns true if a value looks like a generated token, whatever it is called.
///
/// Hex and UUIDs do not count, because ids and digests look the same.
pub fn is_token_like(value: &str) -> bool {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+/=~".contains(&byte);
    let has_prefix = TOKEN_PREFIXES.iter().any(|prefix| {
        let rest = value.strip_prefix(prefix).unwrap_or_default();
        rest.split(['-', '_']).any(|run| run.len() >= 12)
    });
    value.len() >= 16
        && value.bytes().all(is_token_byte)
        && !is_path(value)
        && (has_prefix || is_random(value))
}

/// Random text changes between lower case, upper case and digits far more often than names do.
fn is_random(value: &str) -> bool {
    let kinds: Vec<_> = (value.bytes().filter(u8::is_ascii_alphanumeric))
        .map(|byte| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase()))
        .collect();
    let changes = kinds.windows(2).filter(|pair| pair[0] != pair[1]).count();
    kinds.len() >= 20 && changes * 5 >= kinds.len() * 2 && BTreeSet::from_iter(kinds).len() == 3
}

/// Base64 may also start with a slash.
fn is_path(value: &str) -> bool {
    ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains('.') || !is_random(value))
}

fn is_descriptive(words: &[String]) -> bool {
    match words {
        [first, _, ..] if SWITCH_WORDS.contains(&first.as_str()) => true,
        [.., kind, last] if last == "key" => PUBLIC_KEYS.contains(&kind.as_str()),
        [.., last] => DESCRIPTIVE_WORDS.contains(&last.as_str()),
        [] => false,
    }
}

/// Splits `X-Api-Key`, `API_KEY` or `apiKey` into words in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for letter in name.chars() {
        spaced.extend((after_lower && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        after_lower = letter.is_lowercase();
    }
    spaced.split_whitespace().map(Into::into).collect()
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_. ".contains(&byte))
}

#[derive(Default)]
struct Found(BTreeSet<String>);

impl Found {
    fn setting(&mut self, name: &str, value: &str, depth: usize) {
        let value = value.trim();
        if depth == MAX_DEPTH || value.is_empty() {
            return;
        }
        if let Ok(Value::Object(members)) = serde_json::from_str(value) {
            for (name, value) in members {
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                self.setting(&name, &text, depth + 1);
            }
        } else if let Some((scheme, rest)) = value.split_once("://")
            && !scheme.contains(['=', ' '])
        {
            self.url(rest, depth);
        } else {
            self.plain(name, value);
            self.pairs(value, depth);
        }
    }

    fn arguments<'a>(&mut self, args: impl Iterator<Item = &'a str>) {
        let mut before = "";
        for arg in args {
            let is_flag =
                before.starts_with('-') && !before.contains('=') && !arg.starts_with("--");
            self.setting(if is_flag || before == "Bearer" { before } else { "" }, arg, 0);
            before = arg;
        }
    }

    fn plain(&mut self, name: &str, value: &str) {
        let (scheme, token) = value.split_once(' ').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let has_scheme = ["basic", "bearer", "token"].contains(&scheme.as_str())
            || (is_name(&scheme) && name.to_ascii_lowercase().ends_with("authorization"));
        if has_scheme && !token.trim().contains(' ') {
            let token = token.trim();
            self.0.insert(if is_credential_like(token) { token } else { value }.into());
            let pair = STANDARD.decode(token).ok().filter(|_| scheme == "basic");
            if let Some(pair) = pair.and_then(|bytes| String::from_utf8(bytes).ok()) {
                self.user_and_password(&pair);
            }
        } else if is_secret_name(name) {
            self.secret(value);
            // A PEM key may be quoted line by line, and one of a list of keys alone.
            let parts = value.split(['\n', ',']).map(str::trim);
            self.0.extend(parts.filter(|part| is_token_like(part)).map(Into::into));
        } else if is_token_like(value) && !is_descriptive(&words(name)) {
            self.0.insert(value.into());
        }
    }

    /// Opens `Name: value`, `name=value`, and lists of them such as cookies and connection strings.
    fn pairs(&mut self, text: &str, depth: usize) {
        let is_spaced =
            !text.contains(';') && text.split(' ').filter(|it| it.contains('=')).count() > 1;
        for pair in text.split([if is_spaced { ' ' } else { ';' }, '\n']) {
            if let Some((name, value)) = pair.split_once(['=', ':']).filter(|it| is_name(it.0)) {
                self.setting(name.trim(), value.trim().trim_matches(['"', '\'']), depth + 1);
            }
        }
    }

    /// Takes what follows the `://` of a URL.
    fn url(&mut self, rest: &str, depth: usize) {
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (address, query) = rest.split_once(['?', ';']).unwrap_or((rest, ""));
        let (authority, path) = address.split_once('/').unwrap_or((address, ""));
        if let Some((user, _)) = authority.rsplit_once('@') {
            let pair = decoded(user);
            self.user_and_password(&pair);
            self.secret(&STANDARD.encode(&pair));
        }
        let segments = path.split('/').map(decoded);
        self.0.extend(segments.filter(|segment| is_token_like(segment)));
        for pair in query.split(['&', ';', '#']) {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            self.setting(name, &decoded(value), depth + 1);
        }
    }

    /// A weak password is masked only beside its user's name. A long name with no password is a token.
    fn user_and_password(&mut self, pair: &str) {
        match pair.split_once(':').unwrap_or((pair, "")) {
            (user, "" | "x" | "X" | "x-oauth-basic" | "api_token") if user.len() >= 16 => {
                self.secret(user)
            }
            (_, "") => {}
            (_, password) if is_credential_like(password) => self.secret(password),
            _ => drop(self.0.insert(pair.into())),
        }
    }

    fn secret(&mut self, value: &str) {
        self.0.extend(is_credential_like(value).then(|| value.into()));
    }
}
