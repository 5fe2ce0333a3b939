//! Tests replies that nothing waits for, from a tunnel peer that the test plays by hand.

use std::io::{Read, Write};
use std::net::TcpStream;

use actix_http::ws::{self, Codec};
use bytes::BytesMut;
use greenroom_protocol::tunnel::{Frame, PATH, VERSION};
use tokio_util::codec::{Decoder, Encoder};

use super::config;
use crate::support::*;

struct TunnelPeer {
    socket: TcpStream,
    codec: Codec,
    unread: BytesMut,
}

impl TunnelPeer {
    fn dial(gateway: &Gateway, user: &str) -> Self {
        let mut socket = TcpStream::connect(gateway.url().trim_start_matches("http://")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let upgrade = format!(
            "GET /{PATH} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
             Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: {VERSION}\r\n\r\n",
            key_of(user)
        );
        socket.write_all(upgrade.as_bytes()).unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        assert!(head.starts_with(b"HTTP/1.1 101"));
        Self { socket, codec: Codec::new().client_mode(), unread: BytesMut::new() }
    }

    fn write(&mut self, message: ws::Message) {
        let mut bytes = BytesMut::new();
        self.codec.encode(message, &mut bytes).unwrap();
        self.socket.write_all(&bytes).unwrap();
    }

    fn send(&mut self, stream: u64, message: Value) {
        let piece = Frame::Fragment { bytes: message.to_string().into(), last: true };
        self.write(ws::Message::Binary(piece.encode(stream)));
    }

    fn reply(&mut self, stream: u64, text: &str) {
        self.send(
            stream,
            json!({"outcome": {"Ok": {"content": [{"type": "text", "text": text}]}}}),
        );
    }

    fn offer(&mut self, slot: &str) {
        self.write(ws::Message::Binary(Frame::Open.encode(1)));
        self.send(1, json!({"fill": {"slot": slot, "process": "by hand", "returning": false}}));
    }

    /// Returns the next message, and its stream.
    fn receive(&mut self) -> (u64, Value) {
        loop {
            match self.codec.decode(&mut self.unread).unwrap() {
                Some(ws::Frame::Binary(frame)) => {
                    if let (stream, Frame::Fragment { bytes, .. }) = Frame::decode(frame).unwrap() {
                        return (stream, serde_json::from_slice(&bytes).unwrap());
                    }
                }
                Some(_) => {}
                None => {
                    let mut buffer = [0; 4096];
                    let length = self.socket.read(&mut buffer).unwrap();
                    assert_ne!(length, 0, "the gateway hung up");
                    self.unread.extend(&buffer[..length]);
                }
            }
        }
    }

    /// Returns the stream of the next request of this kind.
    fn asked(&mut self, kind: &str) -> u64 {
        loop {
            let (stream, message) = self.receive();
            if message["relay"]["ask"][kind].is_object() {
                return stream;
            }
        }
    }
}

#[test]
fn a_reply_on_an_unknown_or_ended_stream_or_from_another_socket_is_dropped() {
    let gateway = Gateway::start(config(json!({"healthCheck": "0s"})));
    let mut peer = TunnelPeer::dial(&gateway, "alice");
    peer.offer("fx");
    let hello = json!({
        "era": greenroom_protocol::era::Era::Legacy,
        "version": "2025-11-25",
        "sse": false,
        "capabilities": {"tools": {}},
    });
    let isolation = greenroom_protocol::settings::Isolation::Shared;
    let hold = peer.asked("hold");
    peer.send(hold, json!({"held": {"hello": hello, "isolation": isolation}}));
    let list = peer.asked("list");
    peer.send(list, json!({"listed": [tool("echo")]}));
    gateway.wait_for_state("fx", "ready");

    let request = gateway.user("bob").connect(Kind::Bare).call_request("fx_echo", json!({}));
    let mut first = request.start();
    let ended = peer.asked("call");
    peer.reply(ended, "first");
    assert_eq!(first.finish().text(), "first");

    let mut second = request.start();
    let waiting = peer.asked("call");
    for user in ["alice", "bob"] {
        let mut other = TunnelPeer::dial(&gateway, user);
        other.reply(waiting, "from another socket");
        // Frames are taken in order, so this answer shows that the reply has been.
        other.offer("absent");
        assert_eq!(other.receive(), (1, json!("refused")));
    }
    for stream in [ended, waiting + 1, waiting + 2] {
        peer.reply(stream, "on another stream");
    }
    peer.reply(waiting, "second");
    assert_eq!(second.finish().text(), "second");
}
