//! Makes and checks the code that a link's page shows, and that its user hands back with their key or
//! token.
//!
//! It follows from a secret in the browser's cookie, so handing it back lets only that browser go
//! on. Its last group ties it to one attempt, so a mistyped one is refused with nothing stored.

use greenroom_config as config;

/// Crockford's base 32, which has no letters that look like digits.
const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const GROUP: usize = 4;

fn group(purpose: &str, attempt: &str, input: &str) -> String {
    let digest = config::digest(&format!("login code {purpose} {attempt} {input}"));
    digest[..GROUP].iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect()
}

fn with_checksum(attempt: &str, body: &str) -> String {
    format!("{body}-{}", group("checksum", attempt, body))
}

/// Returns the code for the browser that has this secret, as in `7GQ2-M4XD-09TB`.
pub fn of_browser(attempt: &str, secret: &str) -> String {
    let body = ["first", "second"].map(|purpose| group(purpose, attempt, secret)).join("-");
    with_checksum(attempt, &body)
}

/// Returns what was typed in the form that the page shows, if it is a code for this attempt.
pub fn parse(attempt: &str, typed: &str) -> Option<String> {
    let plain = typed.chars().filter(char::is_ascii_alphanumeric).take(3 * GROUP + 1);
    let plain: String = plain.collect();
    let plain = plain.to_ascii_uppercase().replace('O', "0").replace(['I', 'L'], "1");
    let body = format!("{}-{}", plain.get(..GROUP)?, plain.get(GROUP..2 * GROUP)?);
    Some(with_checksum(attempt, &body)).filter(|code| code.replace('-', "") == plain)
}
