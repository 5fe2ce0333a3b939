//! Encodes a tunnel's frames. Each is one binary WebSocket message: a byte for the kind, eight for
//! the stream, and a body.

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// The maximum size of one frame's body. A larger message goes in fragments, so that other streams get
/// their turn.
pub const MAX_FRAGMENT_BYTES: usize = 32 << 10;
/// This is how much [`cost`] a stream may have sent that its reader has not taken.
pub const WINDOW: usize = 512 << 10;

/// Returns how much of the window a fragment uses. Even an empty fragment takes up room.
pub fn cost(fragment: &[u8]) -> usize {
    fragment.len() + 64
}

/// One frame of a stream.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Open,
    Fragment {
        bytes: Bytes,
        last: bool,
    },
    /// The reader has taken this much.
    Credit(u32),
    /// The sender is done with the stream, in both directions.
    Close,
}

impl Frame {
    /// Encodes the frame for the stream with this number.
    pub fn encode(&self, stream: u64) -> Bytes {
        let credit;
        let (kind, body): (u8, &[u8]) = match self {
            Self::Open => (1, &[]),
            Self::Fragment { bytes, last: false } => (2, bytes),
            Self::Fragment { bytes, last: true } => (3, bytes),
            Self::Credit(amount) => {
                credit = amount.to_be_bytes();
                (4, &credit)
            }
            Self::Close => (5, &[]),
        };
        let mut encoded = BytesMut::with_capacity(9 + body.len());
        encoded.put_u8(kind);
        encoded.put_u64(stream);
        encoded.put_slice(body);
        encoded.freeze()
    }

    /// Returns a frame with its stream's number, or `None` if it is malformed.
    pub fn decode(mut bytes: Bytes) -> Option<(u64, Self)> {
        let (kind, stream) = (bytes.try_get_u8().ok()?, bytes.try_get_u64().ok()?);
        let frame = match (kind, bytes.len()) {
            (1, 0) => Self::Open,
            (2 | 3, ..=MAX_FRAGMENT_BYTES) => Self::Fragment { bytes, last: kind == 3 },
            (4, 4) => Self::Credit(bytes.get_u32()),
            (5, 0) => Self::Close,
            _ => return None,
        };
        Some((stream, frame))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_layout_is_that_of_version_1() {
        let fragment = Frame::Fragment { bytes: "hi".into(), last: true };
        assert_eq!(&fragment.encode(258)[..], b"\x03\0\0\0\0\0\0\x01\x02hi");
        assert_eq!(&Frame::Credit(5).encode(1)[..], b"\x04\0\0\0\0\0\0\0\x01\0\0\0\x05");
    }

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn whatever_decodes_encodes_to_the_same_bytes(
            kind in 0..7u8,
            rest in prop::collection::vec(any::<u8>(), 0..14),
        ) {
            let bytes = Bytes::from([&[kind][..], &rest].concat());
            if let Some((stream, frame)) = Frame::decode(bytes.clone()) {
                prop_assert_eq!(frame.encode(stream), bytes);
            }
        }
    }
}
