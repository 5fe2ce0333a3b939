//! Tests senders and readers that stop, on either side of the gateway.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use super::*;

fn short_timeouts() -> Value {
    json!({"clientTimeout": "1s"})
}

/// Returns once the gateway's end of the connection is gone, and reads nothing to find out.
#[track_caller]
fn wait_until_dropped(exchange: &mut Exchange) {
    let socket = exchange.socket();
    let [ours, theirs] = [socket.local_addr(), socket.peer_addr()].map(|it| it.unwrap().port());
    let established = format!(":{theirs:04X} 0100007F:{ours:04X} 01");
    eventually("the gateway drops the reader", || {
        !fs::read_to_string("/proc/net/tcp").unwrap().contains(&established)
    });
    assert!(exchange.try_finish().is_err());
}

#[test]
fn a_head_that_never_comes_or_trickles_gets_408_and_a_huge_one_431() {
    let gateway = Capped::ready(json!({}));
    let status = |mut socket: &TcpStream| {
        let mut line = [0; 12];
        socket.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).into_owned()
    };
    let [silent, mut trickling, mut huge] = [(); 3].map(|()| gateway.connect());
    for socket in [&mut trickling, &mut huge] {
        socket.write_all(b"POST /mcp HTTP/1.1\r\nx-filler: ").unwrap();
    }
    huge.write_all(&[b'x'; 128 << 10]).ok();
    assert_eq!(status(&huge), "431");
    eventually("the gateway hangs up", || trickling.write_all(b"x").is_err());
    assert_eq!([status(&silent), status(&trickling)], ["408"; 2]);
    gateway.assert_healthy(48);
}

#[test]
fn a_client_that_pipelines_is_read_only_as_fast_as_it_takes_its_replies() {
    const REQUESTS: usize = 4000;
    let gateway = Capped::ready(json!({}));
    // The reply has no body, and repeats this name.
    let name = "x".repeat(16 << 10);
    let preflight = format!(
        "OPTIONS /mcp HTTP/1.1\r\nhost: localhost\r\norigin: http://localhost\r\n\
         access-control-request-method: POST\r\naccess-control-request-headers: {name}\r\n\r\n"
    );
    let all = preflight.repeat(REQUESTS).into_bytes();
    let (mut socket, mut rest) = (&gateway.connect(), &all[..]);
    socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    while let Ok(sent) = socket.write(rest) {
        rest = &rest[sent..];
        assert!(!rest.is_empty(), "it took every request, though no reply was read");
    }

    socket.set_write_timeout(Some(TIMEOUT)).unwrap();
    std::thread::scope(|threads| {
        threads.spawn(move || socket.write_all(rest).unwrap());
        let lines = BufReader::new(socket).lines().map(Result::unwrap);
        let replies = lines.filter(|line| line.starts_with("HTTP/1.1 204")).take(REQUESTS);
        assert_eq!(replies.count(), REQUESTS);
    });
    gateway.assert_healthy(64);
}

#[test]
fn a_body_that_stops_is_given_up_on_every_kind_of_route() {
    let (fixture, provider) = (Fixture::stdio(Script::default()), answering_provider());
    let servers = json!({"mcpServers": {"fx": fixture.entry()}});
    let gateway = Capped::ready(with_provider(&provider).with(servers).with(short_timeouts()));
    let cases = [
        (gateway.client(Kind::Bare).call_request("fx_echo", json!({})), 408),
        (gateway.chat("p/m", json!({})), 408),
        (gateway.admin().http("POST", "/admin/api/servers/fx/call").body("{}"), 400),
    ];
    for (mut exchange, status) in cases.map(|(request, it)| (request.start_without(1), it)) {
        let reply = exchange.finish();
        assert!(reply.assert_status(status).body.contains("did not arrive"), "{reply:?}");
    }
    gateway.assert_healthy(48);
}

#[test]
fn a_tls_handshake_that_stops_is_closed() {
    let (prepared, names) = (Gateway::prepare(), ["localhost".into()]);
    let identity = rcgen::generate_simple_self_signed(names).unwrap();
    prepared.write("cert.pem", &identity.cert.pem());
    prepared.write("key.pem", &identity.signing_key.serialize_pem());
    let tls = json!({"tls": {"cert": "cert.pem", "key": "key.pem"}});
    let gateway = Capped::launch(prepared, tls.with(short_timeouts()));
    let [silent, mut begun] = [(); 2].map(|()| gateway.connect());
    // The head of a record of 512 bytes.
    begun.write_all(&[22, 3, 1, 2, 0]).unwrap();
    for mut socket in [silent, begun] {
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_client_that_never_reads_a_reply_or_a_stream_is_dropped_and_its_memory_freed() {
    let fixture = Fixture::stdio(Script::default());
    let config = json!({"mcpServers": {"fx": fixture.entry()}, "capacity": {"replyBytes": 1}});
    let gateway = Capped::ready(config.with(short_timeouts()));
    let client = gateway.client(Kind::Modern);
    let stream = client
        .call_request("fx_progress", json!({"steps": 200, "text": "x".repeat(50_000)}))
        .edit(|message| message["params"]["_meta"]["progressToken"] = json!(1));
    for request in [client.call_request("fx_sized", json!({"bytes": 10 * MIB})), stream] {
        let mut unread = request.start();
        assert_eq!(unread.status(), 200);
        wait_until_dropped(&mut unread);
        eventually("no reply is counted", || client.call("fx_echo", json!({})).has_result());
    }
    gateway.assert_healthy(128);
}

#[test]
fn a_client_that_never_reads_a_chat_is_dropped_and_its_provider_let_go() {
    let (hung_up, let_go) = mpsc::channel();
    let provider = Stub::new(move |_, reply| {
        let delta = json!({"choices": [{"index": 0, "delta": {"content": "x".repeat(MIB / 16)}}]});
        let event = format!("data: {delta}\n\n");
        reply.head(200, &[("content-type", "text/event-stream")]);
        (0..16 * 200).for_each(|_| reply.chunk(&event));
        reply.wait_for_hang_up();
        hung_up.send(()).ok();
    });
    let gateway = Capped::ready(with_provider(&provider).with(short_timeouts()));
    let mut unread = gateway.chat("p/m", json!({"stream": true})).start();
    assert_eq!(unread.status(), 200);
    wait_until_dropped(&mut unread);
    let_go.recv_timeout(TIMEOUT).unwrap();
    gateway.assert_healthy(64);
}

#[test]
fn a_server_that_never_reads_is_sent_no_more_than_its_queue_holds() {
    let fixture = Fixture::stdio(Script::default());
    let entry = fixture.entry().with(json!({"healthCheck": "0s"}));
    let gateway = Capped::ready(json!({"mcpServers": {"fx": entry}}));
    let (client, pid) = (gateway.client(Kind::Bare), gateway.server_pid("fx"));
    signal(pid, Signal::STOP);
    let call = client.call_request("fx_echo", json!({"text": "TEXT"}));
    let call = call.clone().body(call.text().replace("TEXT", &"x".repeat(5 * MIB)));
    let (replied, replies) = mpsc::channel();
    std::thread::scope(|scope| {
        for _ in 0..15 {
            let (mut exchange, replied) = (call.start(), replied.clone());
            scope.spawn(move || replied.send(exchange.finish()));
        }
        assert_refused(&replies.recv_timeout(TIMEOUT).unwrap(), 503, "not reading its input");
        gateway.assert_healthy(300);
        signal(pid, Signal::KILL);
    });
    eventually("the server is back", || client.call("fx_echo", json!({})).has_result());
}

#[test]
fn a_provider_that_stalls_before_or_within_its_answer_times_out() {
    let provider = Stub::new(|hit, reply| {
        if hit.number > 0 {
            reply.head(200, &[("content-type", "application/json")]);
            reply.chunk(r#"{"choices":["#);
        }
        reply.wait_for_hang_up();
    });
    let brief = json!({"providers": {"p": {"idleTimeout": "300ms"}}});
    let gateway = Capped::ready(with_provider(&provider).with(brief));
    for _ in 0..2 {
        assert_refused(&gateway.chat("p/m", json!({})).send(), 504, "timed out");
    }
    gateway.assert_healthy(48);
}
