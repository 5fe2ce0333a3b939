//! Finds where the heads of requests end in a connection's bytes, without parsing them.
//!
//! A body that holds the text of an HTTP request is taken for one. So a count of these heads can be
//! too high, but never too low.

/// The length of `HTTP/1.1\r`.
const TAIL: usize = 9;

/// Follows the lines of one connection.
#[derive(Default)]
pub struct HeadScanner {
    /// The last bytes that were scanned, since a line may end in the next piece.
    tail: [u8; TAIL],
    is_in_head: bool,
}

impl HeadScanner {
    /// Scans up to the end of the next head, and returns its length. With None, all has been scanned.
    pub fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let end = memchr::memchr_iter(b'\n', bytes).find(|&newline| {
            let before = self.tail_of(&bytes[..newline]);
            let line = before.strip_suffix(b"\r").unwrap_or(&before);
            let ends_head = self.is_in_head && line.ends_with(b"\n");
            let begins_head = line.ends_with(b"HTTP/1.1") || line.ends_with(b"HTTP/1.0");
            self.is_in_head = (self.is_in_head || begins_head) && !ends_head;
            ends_head
        });
        let length = end.map(|newline| newline + 1);
        self.tail = self.tail_of(&bytes[..length.unwrap_or(bytes.len())]);
        length
    }

    fn tail_of(&self, bytes: &[u8]) -> [u8; TAIL] {
        bytes.last_chunk().copied().unwrap_or_else(|| {
            let mut tail = self.tail;
            tail.rotate_left(bytes.len());
            tail[TAIL - bytes.len()..].copy_from_slice(bytes);
            tail
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heads_are_found_however_the_bytes_are_cut() {
        let requests = [
            "POST /mcp HTTP/1.1\r\ncontent-length: 9\r\n\r\n",
            "{\n\n\r\n\r\n }GET / HTTP/1.0\n\n",
            "\r\nGET / HTTP/1.1\r\nvia: HTTP/1.1\r\n\r\n",
        ];
        let all = requests.concat();
        let expected = [1, 2, 3].map(|count| requests[..count].concat().len());
        for size in 1..=all.len() {
            let (mut scanner, mut ends) = (HeadScanner::default(), Vec::new());
            for (index, piece) in all.as_bytes().chunks(size).enumerate() {
                let mut scanned = 0;
                while let Some(length) = scanner.scan(&piece[scanned..]) {
                    scanned += length;
                    ends.push(index * size + scanned);
                }
            }
            assert_eq!(ends, expected, "in pieces of {size}");
        }
    }
}
