//! Decides which parts of a command line or a URL an admin is shown.
//!
//! A secret can look like anything, so a part is shown only if its place or its form is known to be
//! safe: a flag's name, a runner's package, a path made of words. All the rest is masked.

use std::path::Path;

use greenroom_protocol::redact::{MASK, is_secret_name};
use url::{Position, Url};

/// The length from which a suspected secret is masked. A shorter value is masked only if it is sure
/// to be a secret, and then only as a whole word.
pub const MIN_MASKED_LENGTH: usize = 6;
/// These programs take the name of a package, an image or a script as their first operand.
const RUNNERS: &str =
    "bun bunx deno docker node npm npx pipx pnpm podman python python3 uv uvx yarn";
/// The flags of those programs that take no value. Any other flag is taken to have one.
const SWITCHES: &str = "-- -d -i -it -q -t -ti -y --bun --init --interactive --isolated --no-cache \
    --offline --privileged --quiet --read-only --refresh --rm --silent --tty --yes";
/// These flags take a value that is no secret.
const SAFE_FLAGS: &str = "-jar -m --from --host --log-level --mode --name --network --package \
    --platform --port --pull --python --region --spec --timeout --toolsets --transport --with";
const SAFE_WORDS: &str =
    ". dlx exec false http mcp run sample-server serve server sse start stdio tool true x";
const FILE_EXTENSIONS: &str = "cjs db jar js json mjs py sh sqlite toml ts yaml yml";
/// Hosted servers put tokens in their paths, so only these segments and versions are shown.
const SAFE_SEGMENTS: &str = "anthropic api compat http inference mcp messages models openai \
    readonly rpc servers sse stream";

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|each| each == word)
}

/// The arguments of a command, sorted into what may be shown and what may not.
#[derive(Default)]
pub struct CommandLine {
    /// The arguments, with all that may be a secret masked.
    pub args: Vec<String>,
    /// The masked values that are also worth masking in a log, because they are not ordinary text.
    pub suspects: Vec<String>,
}

/// Masks each part of a program's arguments that is not known to be safe.
pub fn command_line(program: &str, args: &[String]) -> CommandLine {
    let program = Path::new(program).file_name().and_then(|it| it.to_str()).unwrap_or_default();
    let mut line = CommandLine::default();
    let (mut awaits_package, mut flag) = (is_among(RUNNERS, program), "");
    let is_engine = matches!(program, "docker" | "podman");
    for arg in args {
        let before = std::mem::take(&mut flag);
        let shown = if is_flag(arg) && (arg.starts_with("--") || !is_secret_name(before)) {
            flag = if is_among(SWITCHES, arg) { "" } else { arg };
            awaits_package &= !matches!(flag, "-m" | "-c" | "--eval");
            arg.clone()
        } else if let Some((name, value)) = arg.split_once('=').filter(|it| is_flag(it.0)) {
            format!("{name}={}", line.value(name, value))
        } else if let Some((name, value)) = attached_value(arg).filter(|_| before.is_empty()) {
            format!("{name}{}", line.hide(name, value))
        } else if is_engine && matches!(before, "-e" | "--env") && is_variable(arg) {
            arg.clone()
        } else if awaits_package && before.is_empty() && !is_among(SAFE_WORDS, arg) {
            awaits_package = false;
            if is_plain(arg) { arg.clone() } else { line.value(before, arg) }
        } else {
            line.value(before, arg)
        };
        line.args.push(shown);
    }
    line
}

impl CommandLine {
    /// Returns what may be shown of a flag's value. `flag` is empty for an operand.
    fn value(&mut self, flag: &str, value: &str) -> String {
        let is_file = value.rsplit_once('.').is_some_and(|it| is_among(FILE_EXTENSIONS, it.1));
        let is_scoped_package = value.starts_with('@') && value.contains('/');
        if is_secret_name(flag) {
            self.hide(flag, value)
        } else if let Some(address) = Url::parse(value).ok().filter(Url::has_host) {
            url(&address)
        } else if is_among(SAFE_WORDS, value)
            || (is_plain(value) && (is_file || is_scoped_package || is_among(SAFE_FLAGS, flag)))
        {
            value.into()
        } else if ["/", "./", "../"].iter().any(|start| value.starts_with(start)) {
            let safe: String = value.split_inclusive('/').take_while(|it| is_plain(it)).collect();
            if safe == value { safe } else { safe + MASK }
        } else if let Some((name, rest)) = value.split_once('=')
            && is_variable(name)
            && !rest.trim_matches('=').is_empty()
        {
            format!("{name}={}", self.hide(name, rest))
        } else {
            self.hide(flag, value)
        }
    }

    fn hide(&mut self, flag: &str, value: &str) -> String {
        let is_after_letter = flag.len() == 2 && !value.contains(char::is_whitespace);
        let words = value.split(|it: char| it.is_whitespace() || "\"'=".contains(it));
        let suspects = words.filter(|word| is_after_letter || looks_generated(word));
        self.suspects.extend(suspects.filter(|it| !it.contains("://")).map(Into::into));
        MASK.into()
    }
}

/// Returns a URL with only its origin and the well-known segments of its path showing.
pub fn url(url: &Url) -> String {
    let is_version = |segment: &str| {
        let stable = segment.trim_end_matches("beta").trim_end_matches("alpha");
        matches!(stable.as_bytes(), [b'v', b'0'..=b'9'])
    };
    let is_safe = |it: &str| it.is_empty() || is_version(it) || is_among(SAFE_SEGMENTS, it);
    let path: Vec<_> =
        url.path().split('/').map(|it| if is_safe(it) { it } else { MASK }).collect();
    let query = url.query().map(|_| format!("?{MASK}")).unwrap_or_default();
    // A password with a `/` in it is parsed as a port and a path, and one with a `#` as a fragment.
    let authority = &url[Position::BeforeHost..Position::AfterPort];
    let authority = if url[Position::BeforePath..].contains('@') { MASK } else { authority };
    format!("{}://{authority}{}{query}", url.scheme(), path.join("/"))
}

/// Returns true if a word mixes letters and digits, or cases, as no ordinary word or path does.
pub fn looks_generated(word: &str) -> bool {
    let has = |test: fn(&u8) -> bool| word.as_bytes().iter().any(test);
    let is_mixed = has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
    let is_long = word.split(|it: char| !it.is_alphanumeric()).any(|run| run.len() > 16);
    !word.starts_with(['/', '.']) && (is_mixed || is_long)
}

fn is_flag(arg: &str) -> bool {
    match arg.as_bytes() {
        [b'-', letter] => letter.is_ascii_alphabetic() || *letter == b'-',
        [b'-', b'-', b'a'..=b'z', ..] => is_plain(arg) && !arg.contains([':', '@', '/']),
        _ => arg.starts_with('-') && (is_among(SWITCHES, arg) || is_among(SAFE_FLAGS, arg)),
    }
}

/// Splits an argument such as `-pSECRET`.
fn attached_value(arg: &str) -> Option<(&str, &str)> {
    arg.split_at_checked(2).filter(|(name, _)| is_flag(name))
}

fn is_variable(text: &str) -> bool {
    is_plain(&text.to_lowercase())
        && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

/// Returns true if the text is made of short words and numbers, as names and versions are.
fn is_plain(text: &str) -> bool {
    text.split(['-', '_', '.', '/', '@', ':']).all(|part| {
        let word = part.trim_end_matches(|it: char| it.is_ascii_digit());
        let capitals = word.bytes().filter(u8::is_ascii_uppercase).count();
        let max_digits = if word.is_empty() { 5 } else { 2 };
        word.bytes().all(|byte| byte.is_ascii_alphabetic())
            && word.len() <= 20
            && capitals <= 2
            && part.len() - word.len() <= max_digits
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_be_safe_is_shown() {
        for (line, expected) in [
            ("srv sk_live_abc -p SECRET hunter -phunter 123456", "*** -p *** *** -p*** ***"),
            ("srv --password /srv/x --token -x --pin=1234", "--password *** --token *** --pin=***"),
            ("npx -y @acme/files@1.2.3 /srv/docs opensesame", "-y @acme/files@1.2.3 /srv/docs ***"),
            ("uvx mcp-server-git --port 8080 ./q7Lm2Xv9/a", "mcp-server-git --port 8080 ./***"),
            ("python -m tools hunter main.py", "-m tools *** main.py"),
            (
                "docker run -i --rm -e API_TOKEN -e PIN=12 ghcr.io/acme/mcp:1.2 hunter",
                "run -i --rm -e API_TOKEN -e PIN=*** ghcr.io/acme/mcp:1.2 ***",
            ),
            ("sh -c 'srv hunter'", "-c ***"),
            (
                "npx mcp-remote https://a:b@h/s/hunter/v1/mcp?x",
                "mcp-remote https://h/***/***/v1/mcp?***",
            ),
            ("srv postgres://ann:12/34@db/app", "postgres://***/***/***"),
        ] {
            let words = shlex::split(line).unwrap();
            assert_eq!(command_line(&words[0], &words[1..]).args.join(" "), expected);
        }
    }
}
