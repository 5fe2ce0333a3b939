//! Tests flow control and the isolation of streams, on a link that is driven by hand.

use bytes::Bytes;
use futures_util::FutureExt;
use greenroom_protocol::tunnel::{Frame, MAX_FRAGMENT_BYTES, RelayRequest, StreamHeader, WINDOW};

use super::*;

/// Two sides, and a link that moves frames only when told to.
struct Pair {
    muxes: [Mux; 2],
    writers: [FrameWriter; 2],
}

impl Pair {
    fn new() -> Self {
        let [(a, from_a), (b, from_b)] = [Side::Dialer, Side::Listener].map(Mux::new);
        Self { muxes: [a, b], writers: [from_a, from_b] }
    }

    fn deliver(&mut self) -> Option<Stream> {
        let mut opened = None;
        for side in 0..2 {
            while let Some(Some(frame)) = self.writers[side].next().now_or_never() {
                opened = self.muxes[1 - side].feed(frame).unwrap().or(opened);
            }
        }
        opened
    }

    /// Opens a stream, and returns the dialer's end and then the listener's.
    fn open(&mut self) -> (Stream, Stream) {
        let header =
            StreamHeader::Relay { server: "fx".into(), request: RelayRequest::Stop.into() };
        let near = self.muxes[0].open(&header).now_or_never().unwrap().unwrap();
        let mut far = self.deliver().unwrap();
        far.rx.recv::<StreamHeader>(100).now_or_never().unwrap().ok().unwrap();
        (near, far)
    }
}

#[test]
fn an_unread_stream_stops_its_sender_and_no_other() {
    let mut pair = Pair::new();
    let ((mut bulky, mut unread), (mut brief, mut read)) = (pair.open(), pair.open());
    let message = Bytes::from_iter((0..3 * WINDOW).map(|n| (n % 251) as u8));
    let mut sending = Box::pin(bulky.tx.send_bytes(message.clone()));
    for _ in 0..100 {
        assert_eq!((&mut sending).now_or_never(), None);
        pair.deliver();
    }
    assert_eq!(brief.tx.send(&7).now_or_never(), Some(Ok(())));
    pair.deliver();
    assert_eq!(read.rx.recv(10).now_or_never(), Some(Ok(7)));

    let mut sending = std::pin::pin!(futures_util::future::maybe_done(sending));
    let received = (0..100).find_map(|_| {
        sending.as_mut().now_or_never();
        pair.deliver();
        unread.rx.recv_bytes(usize::MAX).now_or_never()
    });
    assert_eq!(received, Some(Ok(message)));
}

#[test]
fn what_was_sent_before_a_close_is_still_read() {
    let mut pair = Pair::new();
    let (mut near, mut far) = pair.open();
    near.tx.send(&1).now_or_never();
    drop(near);
    pair.deliver();
    assert_eq!(far.tx.send(&2).now_or_never(), Some(Err(StreamError::Closed)));
    let read = [(); 2].map(|()| far.rx.recv::<u8>(10).now_or_never().unwrap());
    assert_eq!(read, [Ok(1), Err(StreamError::Closed)]);
}

#[test]
fn a_frame_for_an_unknown_stream_or_on_another_link_reaches_nobody() {
    let (mut pair, other) = (Pair::new(), Pair::new());
    let (mut near, _far) = pair.open();
    let reply = |stream| Frame::Fragment { bytes: "1".into(), last: true }.encode(stream);
    assert!(matches!(pair.muxes[0].feed(reply(5)), Ok(None)));
    assert!(matches!(other.muxes[0].feed(reply(3)), Ok(None)));
    assert_eq!(near.rx.recv::<u8>(10).now_or_never(), None);
    assert!(matches!(pair.muxes[0].feed(reply(3)), Ok(None)));
    assert_eq!(near.rx.recv::<u8>(10).now_or_never(), Some(Ok(1)));
}

#[test]
fn a_peer_may_not_overrun_a_window_or_take_a_number_that_is_not_its_own() {
    let mut pair = Pair::new();
    let _open = pair.open();
    let listener = &pair.muxes[1];
    let fragment =
        Frame::Fragment { bytes: vec![0; MAX_FRAGMENT_BYTES].into(), last: false }.encode(3);
    let taken = (0..100).take_while(|_| listener.feed(fragment.clone()).is_ok()).count();
    assert_eq!(taken, WINDOW / MAX_FRAGMENT_BYTES - 1);
    for frame in [Frame::Open.encode(3), Frame::Open.encode(4), Frame::Credit(1).encode(3)] {
        assert!(listener.feed(frame).is_err());
    }
}
