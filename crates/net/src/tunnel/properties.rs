//! Checks the multiplexer against a model, for any sequence of frames.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::FutureExt;
use greenroom_protocol::tunnel::Frame;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const LIMIT: usize = 6;

fn frame() -> impl Strategy<Value = (u64, Frame)> {
    let fragment = (vec(any::<u8>(), 0..5), any::<bool>());
    let frame = prop_oneof![
        2 => Just(Frame::Open),
        6 => fragment.prop_map(|(bytes, last)| Frame::Fragment { bytes: bytes.into(), last }),
        1 => prop_oneof![0..2u32, Just(u32::MAX)].prop_map(Frame::Credit),
        1 => Just(Frame::Close),
    ];
    (prop::sample::select(&[0, 1, 1, 2, 3, 3, 5, u64::MAX][..]), frame)
}

/// A stream, and what it should give.
struct Model {
    stream: Stream,
    messages: Vec<Vec<u8>>,
    partial: Vec<u8>,
    closed: bool,
}

proptest! {
    #![proptest_config(greenroom_fuzz::seeded())]

    #[test]
    fn after_any_frames_each_stream_has_its_own_messages_and_no_others(frames in vec(frame(), 0..60)) {
        let (mux, _writer) = Mux::new(Side::Listener);
        let mut models = BTreeMap::<u64, Model>::new();
        for (id, frame) in frames {
            let fed = mux.feed(frame.encode(id));
            let is_new = id % 2 == 1 && models.keys().all(|earlier| id > *earlier);
            match (frame, fed, models.get_mut(&id).filter(|model| !model.closed)) {
                (Frame::Open, Ok(Some(stream)), _) if is_new => {
                    models.insert(id, Model { stream, messages: vec![], partial: vec![], closed: false });
                }
                (Frame::Open, fed, _) => prop_assert!(fed.is_err() && !is_new),
                (Frame::Credit(amount), fed, Some(_)) => prop_assert_eq!(fed.is_err(), amount > 0),
                (Frame::Fragment { bytes, last }, Ok(None), Some(model)) => {
                    model.partial.extend(bytes);
                    model.messages.extend(last.then(|| std::mem::take(&mut model.partial)));
                }
                (Frame::Close, Ok(None), Some(model)) => model.closed = true,
                (_, fed, model) => prop_assert!(matches!(fed, Ok(None)) && model.is_none()),
            }
        }
        for Model { mut stream, messages, partial, closed } in models.into_values() {
            let mut next = || stream.rx.recv_bytes(LIMIT).now_or_never();
            for message in messages.iter().take_while(|message| message.len() <= LIMIT) {
                prop_assert_eq!(next(), Some(Ok(Bytes::from(message.clone()))));
            }
            let too_large = messages.iter().chain([&partial]).any(|message| message.len() > LIMIT);
            let end = too_large.then_some(StreamError::TooLarge(LIMIT));
            prop_assert_eq!(next(), end.or(closed.then_some(StreamError::Closed)).map(Err));
        }
    }
}
