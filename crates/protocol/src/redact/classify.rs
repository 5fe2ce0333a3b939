//! Tells credentials from the other values of a config, such as paths, host names and plain words.
//!
//! A credential is masked in users' data, so a wrong pick does harm too. A value that could be either
//! is *ambiguous*: it is masked in errors and logs, and left in results.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// Settings nested deeper than this, such as JSON in a query in JSON, are not opened.
const MAX_DEPTH: usize = 8;
const MIN_RANDOM_LENGTH: usize = 20;
const UUID_LENGTH: usize = 36;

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
/// These words may follow the secret word of a name, as in `API_KEY_PROD` or `SECRET_KEY_BASE`.
const QUALIFIERS: &str = "b base data dev hex json live new old pem prod production staging \
    string test txt v value";
/// A key or a credential that ends with one of these extensions is the name of a file.
const FILE_EXTENSIONS: &str = "crt csv der gz html jpg js json jsonl key log md p12 p8 parquet pdf \
    pem pfx png ppk pub py toml txt xlsx xml yaml yml zip";
/// A name that ends with one of these words describes a secret, or names something else.
const DESCRIPTIVE_WORDS: &[&str] = &[
    "account",
    "algorithm",
    "arn",
    "audience",
    "board",
    "bucket",
    "calendar",
    "channel",
    "commit",
    "database",
    "db",
    "dir",
    "directory",
    "doc",
    "document",
    "domain",
    "drive",
    "email",
    "encoding",
    "endpoint",
    "env",
    "file",
    "folder",
    "format",
    "guid",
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
    "page",
    "path",
    "port",
    "prefix",
    "project",
    "provider",
    "region",
    "revision",
    "scope",
    "scopes",
    "sheet",
    "sock",
    "spreadsheet",
    "strategy",
    "table",
    "tenant",
    "ttl",
    "type",
    "uri",
    "url",
    "user",
    "username",
    "uuid",
    "vault",
    "version",
    "workspace",
];
/// A key that follows one of these words is not a secret.
const PUBLIC_KEYS: &[&str] =
    &["cache", "issue", "object", "partition", "primary", "project", "public", "sort", "space"];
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
    classify(name, value).credentials.into_iter().collect()
}

/// Sorts the parts of a setting into credentials and ambiguous values. See [`credentials_in`].
pub fn classify(name: &str, value: &str) -> Classified {
    let mut found = Classified::default();
    found.setting(name, value, 0);
    found
}

/// Classifies a command's arguments, and the words of any shell script among them.
pub fn classify_args(args: &[String]) -> Classified {
    fn unquoted(word: &str) -> &str {
        let word = word.trim_matches(['"', '\'', ';']);
        if word.contains('$') { "" } else { word }
    }
    let mut found = Classified::default();
    found.arguments(args.iter().map(String::as_str));
    for script in args.iter().filter(|arg| arg.contains(' ')) {
        found.arguments(script.split_whitespace().map(unquoted));
    }
    found
}

/// Returns the long hex values and UUIDs in a value, unless it is a path.
///
/// Ids and digests look the same, so these are credentials only if the operator kept them out of the
/// config, in a variable or a file.
pub fn hex_tokens_in(value: &str) -> impl Iterator<Item = &str> {
    let text = if is_path(value) { "" } else { value };
    let runs = text.split(|letter: char| !letter.is_ascii_hexdigit() && letter != '-');
    runs.flat_map(|run| {
        let starts = 0..run.len().saturating_sub(UUID_LENGTH - 1);
        let uuid = starts.map(|at| &run[at..at + UUID_LENGTH]).find(|it| is_uuid(it));
        uuid.into_iter().chain(run.split('-').filter(|part| is_hex_token(part)))
    })
}

/// Returns true if a header, variable or flag of this name may hold a secret.
///
/// A secret word counts anywhere in the name, which suits logs. Results need more evidence.
pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    words.iter().any(|word| is_secret_word(word)) && !is_descriptive(&words)
}

fn is_secret_word(word: &str) -> bool {
    SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|it| word.ends_with(it))
}

/// Returns the secret word that a name ends with, qualifiers aside.
fn final_secret_word(name: &str) -> Option<String> {
    let mut words = words(name);
    while words.pop_if(|word| is_listed(QUALIFIERS, word)).is_some() {}
    words.last().filter(|word| is_secret_word(word) && !is_descriptive(&words)).cloned()
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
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
        && !is_listed(COMMON_VALUES, value)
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
        && (has_prefix || is_random(value, MIN_RANDOM_LENGTH))
}

/// Random text changes between lower case, upper case and digits far more often than names do.
fn is_random(value: &str, min_length: usize) -> bool {
    let kinds: Vec<_> = (value.bytes().filter(u8::is_ascii_alphanumeric))
        .map(|byte| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase()))
        .collect();
    let changes = kinds.windows(2).filter(|pair| pair[0] != pair[1]).count();
    kinds.len() >= min_length
        && changes * 5 >= kinds.len() * 2
        && BTreeSet::from_iter(kinds).len() == 3
}

/// Returns true for a path. A generated password may start with a slash too, but not with a folder's name.
fn is_path(value: &str) -> bool {
    let top_folder = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && !top_folder.is_some_and(|name| is_random(name, 6))
        && (value.contains('.') || !is_random(value, MIN_RANDOM_LENGTH))
}

/// Returns true for a relative path or a file's name, such as `reports/2025.csv` or `id_ed25519`.
fn is_file_name(value: &str) -> bool {
    let is_ssh_key =
        ["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"].iter().any(|it| value.starts_with(it));
    is_ssh_key || value.rsplit_once('.').is_some_and(|(_, it)| is_listed(FILE_EXTENSIONS, it))
}

fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && value.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Returns true for a UUID or a long hex value.
fn is_hex_token(value: &str) -> bool {
    is_uuid(value)
        || (value.len() >= MIN_RANDOM_LENGTH && value.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Returns true for a port, a mapping such as `127.0.0.1:8080:80/tcp`, or a version such as `3.12`.
fn is_port(value: &str) -> bool {
    let numbers =
        value.trim_start_matches("localhost:").trim_end_matches("/tcp").trim_end_matches("/udp");
    numbers.split([':', '.', '-']).all(|number| number.parse::<u16>().is_ok())
}

/// Returns true for what can only be a package, such as `@scope/name`, `mcp-remote` or `name@1.2`.
fn is_package(value: &str) -> bool {
    let unscoped = value.strip_prefix('@').unwrap_or(value);
    let (name, version) = unscoped.split_once(['@', '=']).unwrap_or((unscoped, ""));
    let number = version.trim_start_matches(['=', '^', '~', 'v']).split('.').next();
    let has_version = is_listed("beta latest next", version)
        || number.is_some_and(|major| major.parse::<u16>().is_ok());
    name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b'/'))
        && if version.is_empty() { name.contains(['-', '.', '/']) } else { has_version }
}

fn is_descriptive(words: &[String]) -> bool {
    match words {
        [first, _, ..] if SWITCH_WORDS.contains(&first.as_str()) => true,
        [.., kind, last] if last == "key" || last == "keys" => PUBLIC_KEYS.contains(&kind.as_str()),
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

/// The parts of a setting that must be masked.
#[derive(Default)]
pub struct Classified {
    /// The credentials, which are masked everywhere.
    pub credentials: BTreeSet<String>,
    /// The values that could be credentials or ordinary data, which are masked in errors and logs.
    pub ambiguous: BTreeSet<String>,
}

impl Classified {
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
            self.credentials.insert(if is_credential_like(token) { token } else { value }.into());
            let pair = STANDARD.decode(token).ok().filter(|_| scheme == "basic");
            if let Some(pair) = pair.and_then(|bytes| String::from_utf8(bytes).ok()) {
                self.user_and_password(&pair);
            }
        } else if name == "-p" {
            self.after_dash_p(value);
        } else if let Some(word) = final_secret_word(name) {
            let may_name_a_file = ["key", "keys", "credentials", "creds"].contains(&word.as_str());
            if !(may_name_a_file && is_file_name(value)) {
                self.secret(value);
            }
            // A PEM key may be quoted line by line, and one of a list of keys alone.
            let parts = value.split(['\n', ',']).map(str::trim);
            self.credentials.extend(parts.filter(|part| is_token_like(part)).map(Into::into));
        } else if !is_descriptive(&words(name)) {
            let is_hinted = is_secret_name(name);
            if is_token_like(value) || (is_hinted && is_hex_token(value)) {
                self.credentials.insert(value.into());
            } else if is_hex_token(value) || (is_hinted && is_credential_like(value)) {
                self.ambiguous.insert(value.into());
            }
        }
    }

    /// Takes the value of `-p`, which means a password, a port, a path or a package.
    fn after_dash_p(&mut self, value: &str) {
        let is_other = is_port(value) || is_file_name(value) || is_package(value);
        if is_token_like(value) || is_hex_token(value) {
            self.secret(value);
        } else if value.bytes().all(|byte| byte.is_ascii_lowercase()) {
            // A plain word is as likely to be a package as a password.
            self.ambiguous.extend(is_credential_like(value).then(|| value.into()));
        } else if !is_other {
            self.secret(value);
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
        self.ambiguous.extend(segments.clone().filter(|segment| is_hex_token(segment)));
        self.credentials.extend(segments.filter(|segment| is_token_like(segment)));
        for pair in query.split(['&', ';', '#']) {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            self.setting(name, &decoded(value), depth + 1);
        }
    }

    /// Takes `user:password`. A weak password is masked only beside its user's name. A long name
    /// with no password is a token.
    fn user_and_password(&mut self, pair: &str) {
        match pair.split_once(':').unwrap_or((pair, "")) {
            (user, "" | "x" | "X" | "x-oauth-basic" | "api_token") if user.len() >= 16 => {
                self.secret(user)
            }
            (_, "") => {}
            (_, password) if is_credential_like(password) => self.secret(password),
            _ => drop(self.credentials.insert(pair.into())),
        }
    }

    fn secret(&mut self, value: &str) {
        self.credentials.extend(is_credential_like(value).then(|| value.into()));
    }
}
