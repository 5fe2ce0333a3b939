//! Finds out which call a message answers when the message is too large to keep, or its payload
//! is not JSON.
//!
//! The id may come first or last, so the whole text streams through, and only the short members of
//! its top level are kept.

use crate::jsonrpc::{Frame, Message};

const MAX_STRING: usize = 64;
const MAX_OUTLINE: usize = 1024;

/// The top level of a message, collected as its text streams through.
#[derive(Default)]
pub struct Outline {
    kept: Vec<u8>,
    depth: usize,
    /// The length so far of the string that is being read.
    string: Option<usize>,
    escaped: bool,
}

impl Outline {
    /// Takes the next bytes of the message.
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let (outer, quoted) = (self.depth, self.string.is_some());
            let wanted = self.step(byte);
            let on_top = outer.min(self.depth) <= 1;
            let blank = !quoted && byte.is_ascii_whitespace();
            if on_top && !blank && self.kept.len() < MAX_OUTLINE {
                self.kept.extend(wanted);
            }
        }
    }

    /// Returns what to keep of the byte. A string loses its long tail, and has `?` for escapes and
    /// non-ASCII.
    fn step(&mut self, byte: u8) -> Option<u8> {
        if let Some(length) = self.string.filter(|_| self.escaped || byte != b'"') {
            let is_plain = byte.is_ascii() && byte != b'\\' && !self.escaped;
            self.escaped = byte == b'\\' && !self.escaped;
            self.string = Some(length.saturating_add(1));
            return (length < MAX_STRING).then_some(if is_plain { byte } else { b'?' });
        }
        match byte {
            b'"' => self.string = self.string.xor(Some(0)),
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Some(byte)
    }

    /// Returns the message with its payloads emptied.
    pub fn finish(self) -> Option<Message> {
        Frame::parse(self.kept.into()).ok()?.messages().next()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Json;

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn finds_the_outer_id_wherever_it_stands(text in "[{}\\[\\]\"\\\\é a]{0,200}", piece in 1..50usize) {
            let text = Json::of(&text);
            let payload = format!(r#""result": {{"id":9,"x":[{}]}}, "note":{0}"#, text.text());
            for message in [format!(r#"{{"id":7,{payload}}}"#), format!(r#"{{{payload},"id":7}}"#)] {
                let mut outline = Outline::default();
                message.as_bytes().chunks(piece).for_each(|bytes| outline.feed(bytes));
                let expected = Message::Response { id: Json::of(&7), outcome: Some(Ok(Json::EMPTY)) };
                prop_assert_eq!(outline.finish(), Some(expected));
            }
        }
    }
}
