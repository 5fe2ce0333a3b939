//! Tests the gateway under ten times the load that `capacity` allows. What fills it is held at a gate, so
//! no refusal can have waited for room.

use std::io::Read;

use super::*;

fn gateway(fixture: &Fixture, provider: &Stub, more: Value) -> Capped {
    let servers = json!({"mcpServers": {"fx": fixture.entry()}});
    Capped::ready(with_provider(provider).with(servers).with(more))
}

fn gated(client: &Client, gate: &str, id: usize) -> Request {
    let request = client.call_request("fx_echo", json!({"gate": gate, "text": id.to_string()}));
    request.edit(|message| message["id"] = json!(id))
}

#[test]
fn ten_times_the_requests_get_503_and_all_of_the_capacity_comes_back() {
    const CAPACITY: usize = 30;
    let (fixture, provider) = (Fixture::stdio(Script::default()), answering_provider());
    let gateway = gateway(&fixture, &provider, json!({"capacity": {"requests": CAPACITY}}));
    let clients = Kind::ALL.map(|kind| gateway.client(kind));
    for (round, gate) in [(1, "first"), (2, "second")] {
        let held: Vec<_> =
            (0..CAPACITY).map(|id| gated(&clients[id % 3], gate, id).start()).collect();
        fixture.wait_for(round * CAPACITY, "tools/call");

        let surplus = (CAPACITY..10 * CAPACITY).map(|id| match clients.get(id % 4) {
            Some(client) => gated(client, gate, id).start(),
            None => gateway.chat("p/m", json!({})).start(),
        });
        let surplus: Vec<_> = surplus.collect();
        gateway.assert_healthy(64);
        for mut request in surplus {
            assert_refused(&request.finish(), 503, "capacity.requests");
        }

        fixture.open_gate(gate);
        for (id, mut call) in held.into_iter().enumerate() {
            assert_eq!(call.finish().text(), id.to_string());
        }
    }
    assert_eq!((fixture.received("tools/call").len(), provider.hits().len()), (2 * CAPACITY, 0));
    gateway.chat("p/m", json!({})).send().ok();
    let counted = format!(r#"{{reason="overloaded"}} {}"#, 2 * 9 * CAPACITY);
    let metrics = gateway.admin().get("/metrics").body;
    assert!(metrics.contains(&counted), "{metrics}");
}

#[test]
fn ten_times_the_connections_get_503_while_the_admin_and_those_within_the_limit_are_served() {
    const CAPACITY: usize = 20;
    let (fixture, provider) = (Fixture::stdio(Script::default()), answering_provider());
    let gateway = gateway(&fixture, &provider, json!({"capacity": {"connections": CAPACITY}}));
    let call = gateway.client(Kind::Bare).call_request("fx_echo", json!({}));
    let try_connect = || {
        let mut exchange = call.start();
        exchange.finish().has_result().then_some(exchange)
    };
    for _round in 0..2 {
        let mut admitted = [(); CAPACITY].map(|()| eventually("there is room", try_connect));
        for _burst in 0..9 {
            let surplus = [(); CAPACITY].map(|()| call.start());
            gateway.assert_healthy(64);
            for mut request in surplus {
                let reply = request.finish();
                assert_refused(&reply, 503, "capacity.connections");
                assert_eq!(reply.header("connection"), Some("close"));
            }
        }
        assert_refused(&gateway.chat("p/m", json!({})).send(), 503, "capacity.connections");
        admitted.iter_mut().for_each(|exchange| drop(exchange.then(&call).unwrap().result()));
    }
}

#[test]
fn the_oldest_of_too_many_silent_connections_are_closed_and_the_admin_listener_answers() {
    let mut prepared = Gateway::prepare();
    prepared.set_rlimit("--nofile=256");
    let config = json!({"adminListen": "127.0.0.1:0", "capacity": {"connections": 10}});
    let gateway = Capped::launch(prepared, config);
    let flood = [(); 400].map(|()| gateway.connect());

    let banner = gateway.banner();
    let line = banner.lines().find(|line| line.contains("Dashboard")).unwrap();
    let admin = line.split('/').nth(2).unwrap().parse().unwrap();
    Request::new(admin, "GET", "/admin/api/status").key(&gateway.admin_key()).send().ok();
    // One that had been kept would be told 408, after a while.
    let is_closed = |mut socket: &TcpStream| socket.read(&mut [0]).is_ok_and(|read| read == 0);
    assert!(flood.iter().any(is_closed));
    drop(flood);
    let list = gateway.client(Kind::Bare).request("tools/list", json!({}));
    eventually("clients are served", || {
        list.start_without(0).try_finish().is_ok_and(|reply| reply.has_result())
    });
}

#[test]
fn large_requests_count_until_their_calls_end_and_keep_no_small_one_out() {
    let (fixture, provider) = (Fixture::stdio(Script::default()), answering_provider());
    let gateway = gateway(&fixture, &provider, json!({"capacity": {"requestBytes": "3MiB"}}));
    let clients = Kind::ALL.map(|kind| gateway.client(kind));
    let held = [0, 1, 2].map(|id| padded(gated(&clients[id], "go", id), MIB).start());
    fixture.wait_for(3, "tools/call");

    let large = [gated(&clients[2], "go", 0), gateway.chat("p/m", json!({}))];
    for request in large.iter().cycle().take(27) {
        let reply = padded(request.clone(), MIB).start_without(0).finish();
        assert_refused(&reply, 503, "capacity.requestBytes");
    }
    clients[0].assert_echoes("fx_echo");
    gateway.assert_healthy(64);

    fixture.open_gate("go");
    held.into_iter().for_each(|mut call| drop(call.finish().result()));
    // This fits only if nothing at all is still counted.
    for request in large.map(|request| padded(request, 4 * MIB)) {
        eventually("there is room", || request.start_without(0).finish().status == 200);
    }
}

#[test]
fn bodies_that_never_end_share_one_budget() {
    let config = json!({"capacity": {"requestBytes": "16MiB"}});
    let gateway = Capped::ready(config);
    let request = padded(gateway.client(Kind::Bare).request("ping", json!({})), 4 * MIB);
    let unfinished = [(); 60].map(|()| request.start_without(1));
    let is_answered = |exchange: &&Exchange| {
        let flags = rustix::net::RecvFlags::PEEK | rustix::net::RecvFlags::DONTWAIT;
        rustix::net::recv(exchange.socket(), &mut [0], flags).is_ok()
    };
    eventually("all but four are refused", || unfinished.iter().filter(is_answered).count() >= 56);
    gateway.assert_healthy(100);
    drop(unfinished);
    eventually("there is room", || request.start_without(0).finish().has_result());
}

#[test]
fn replies_that_lie_unread_stop_new_calls_until_they_are_taken() {
    let (fixture, provider) = (Fixture::stdio(Script::default()), answering_provider());
    let gateway = gateway(&fixture, &provider, json!({"capacity": {"replyBytes": "12MiB"}}));
    let client = gateway.client(Kind::Bare);
    // More than the sockets' buffers take.
    let large = client.call_request("fx_sized", json!({"bytes": 10 * MIB}));
    let unread = [(); 2].map(|()| {
        let mut exchange = large.start();
        assert_eq!(exchange.status(), 200);
        exchange
    });
    for _ in 0..18 {
        assert_refused(&large.send(), 503, "capacity.replyBytes");
    }
    gateway.assert_healthy(128);
    for mut exchange in unread {
        assert_eq!(exchange.finish().body.len() / 1000, 10 * MIB / 1000);
    }
    client.assert_echoes("fx_echo");
}

#[test]
fn the_limits_are_shown_and_follow_a_reload() {
    let gateway = Capped::ready(json!({}));
    let shown = || gateway.admin().get("/admin/api/config").ok();
    let memory = greenroom_util::memory::available();
    let usual = json!({
        "requests": (memory >> 17).min(20_000),
        "connections": (memory >> 17).min(50_000),
        "requestBytes": (memory / 16).min(512 * MIB),
        "replyBytes": (memory / 8).min(512 * MIB),
    });
    assert_eq!([&shown()["capacity"], &shown()["clientTimeout"]], [&usual, &json!("2m")]);

    gateway.write_config(&json!({"capacity": {"connections": 1}, "clientTimeout": "100years"}));
    gateway.admin().post("/admin/api/reload").ok();
    assert_eq!(shown()["capacity"], usual.with(json!({"connections": 1})));
    let ping = gateway.client(Kind::Bare).request("ping", json!({}));
    let mut open = Vec::new();
    eventually("a connection is refused", || open.push_mut(ping.start()).status() == 503);
}
