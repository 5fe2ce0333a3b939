//! Writes a definition in one form, whatever its key order, spacing and escapes.
//!
//! Numbers keep their digits, and a repeated key keeps each of its values in their order, since
//! clients differ in which they read.

use greenroom_protocol::Json;
use ring::digest::SHA256;

/// A value that is nested deeper than this counts as it is written, less its spacing.
const MAX_DEPTH: usize = 32;

/// Returns the SHA-256 of a text, in hex.
pub fn sha256(text: &str) -> String {
    hex::encode(ring::digest::digest(&SHA256, text.as_bytes()))
}

/// Returns the digest of a definition's canonical form.
pub fn digest(json: &str) -> String {
    sha256(&Writer::form(json, false))
}

/// Returns the canonical form with a line for each member, and for each line of a string.
pub fn lines(json: &str) -> String {
    Writer::form(json, true) + "\n"
}

struct Writer {
    out: String,
    in_lines: bool,
}

impl Writer {
    fn form(json: &str, in_lines: bool) -> String {
        let Ok(value) = Json::parse(&json.into()) else { return json.into() };
        let mut writer = Self { out: String::new(), in_lines };
        writer.value(&value, 0);
        writer.out
    }

    fn value(&mut self, value: &Json, depth: usize) {
        let opens = |bracket: char| depth < MAX_DEPTH && value.text().starts_with(bracket);
        if opens('{')
            && let Some(object) = value.object()
        {
            let mut members: Vec<_> =
                object.iter().map(|(key, value)| (Some(&key[..]), value)).collect();
            members.sort_by_key(|(key, _)| *key);
            self.members(['{', '}'], &members, depth);
        } else if opens('[')
            && let Some(items) = value.items()
        {
            self.members(['[', ']'], &items.iter().map(|it| (None, it)).collect::<Vec<_>>(), depth);
        } else if let Some(text) = value.string() {
            self.string(&text, depth);
        } else {
            self.out += value.compact().text();
        }
    }

    fn members(&mut self, brackets: [char; 2], members: &[(Option<&str>, &Json)], depth: usize) {
        self.out.push(brackets[0]);
        for (index, (key, value)) in members.iter().enumerate() {
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.out.extend([Json::of(key).text(), ": "]);
            }
            self.value(value, depth + 1);
            if index + 1 < members.len() {
                self.out.push(',');
            } else {
                self.new_line(depth);
            }
        }
        self.out.push(brackets[1]);
    }

    fn string(&mut self, text: &str, depth: usize) {
        self.out.push('"');
        for (index, line) in text.split_inclusive('\n').enumerate() {
            if index > 0 {
                self.new_line(depth + 1);
            }
            let quoted = Json::of(line);
            self.out += &quoted.text()[1..quoted.text().len() - 1];
        }
        self.out.push('"');
    }

    fn new_line(&mut self, depth: usize) {
        if self.in_lines {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n("  ", depth));
        }
    }
}
