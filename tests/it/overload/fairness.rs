//! Tests that alice, who takes all that she can of something, keeps bob from nothing.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

/// A gateway with the server `fx`, the model `p/m`, and the users alice and bob.
struct Shared {
    gateway: Capped,
    fixture: Fixture,
    provider: Stub,
}

fn config(fixture: &Fixture, provider: &Stub, more: Value) -> Value {
    let users = json!([user("alice", "all"), user("bob", "all")]);
    let groups = json!({"all": {"mcpServers": ["*"], "models": ["*"]}});
    let servers = json!({"fx": fixture.entry()});
    with_provider(provider)
        .with(json!({"mcpServers": servers, "users": users, "groups": groups}))
        .with(more)
}

impl Shared {
    fn new(more: Value) -> Self {
        Self::with(Fixture::stdio(Script::default()), answering_provider(), more)
    }

    fn with(fixture: Fixture, provider: Stub, more: Value) -> Self {
        Self { gateway: Capped::ready(config(&fixture, &provider, more)), fixture, provider }
    }

    fn reload(&self, more: Value) {
        self.gateway.write_config(&config(&self.fixture, &self.provider, more));
        self.gateway.admin().post("/admin/api/reload").ok();
    }

    fn client(&self, user: &str, kind: Kind) -> Client {
        self.gateway.user(user).connect(kind)
    }

    fn chat(&self, user: &str) -> Request {
        self.gateway.chat("p/m", json!({})).key(&key_of(user))
    }

    /// Returns a resource's entry in the status.
    fn usage(&self, resource: &str) -> Value {
        let status = self.gateway.admin().get("/admin/api/status").ok();
        let all = status["capacity"].as_array().unwrap();
        all.iter().find(|it| it["resource"] == resource).unwrap().clone()
    }

    fn used(&self, resource: &str) -> usize {
        self.usage(resource)["used"].as_u64().unwrap() as usize
    }

    #[track_caller]
    fn assert_bob_is_served(&self) {
        for kind in Kind::ALL {
            let text = "x".repeat(2 * MIB);
            assert!(self.client("bob", kind).call("fx_echo", json!({"text": text})).text() == text);
        }
        padded(self.chat("bob"), MIB).send().ok();
    }

    /// Has alice ask for large results and read none, until she is refused.
    fn leave_replies_unread(&self, kind: Kind) -> Vec<Exchange> {
        let large = self.client("alice", kind).call_request("fx_sized", json!({"bytes": 9 * MIB}));
        let next = || Some(large.start()).and_then(|mut it| (it.status() == 200).then_some(it));
        std::iter::from_fn(next).take(60).collect()
    }
}

fn held_call(client: &Client) -> Exchange {
    client.call_request("fx_echo", json!({"gate": "go", "text": "held"})).start()
}

#[test]
fn unread_results_get_only_their_own_user_refused_and_the_status_names_her() {
    let shared = Shared::new(json!({"capacity": {"replyBytes": "32MiB"}}));
    for kind in Kind::ALL {
        let unread = shared.leave_replies_unread(kind);
        assert_eq!(unread.len(), 4);
        assert_refused(&shared.chat("alice").send(), 503, "capacity.replyBytes");

        let metrics = shared.gateway.admin().get("/metrics").body;
        let held = r#"greenroom_capacity_held{resource="replyBytes",server="",user="alice"} 377"#;
        assert!(metrics.contains(held), "{metrics}");
        let mut status = shared.gateway.command(&["status", "--url", &shared.gateway.url()]);
        let status = status.env("GREENROOM_KEY", shared.gateway.admin_key()).output().unwrap();
        let status = String::from_utf8(status.stdout).unwrap();
        let row = status.lines().find(|line| line.starts_with("replyBytes")).expect(&status);
        assert!(row.contains("32.0 MiB") && row.contains("alice (36.0 MiB)"), "{row}");

        shared.assert_bob_is_served();
        drop(unread);
        eventually("nothing is held", || shared.used("replyBytes") == 0);
    }
    shared.gateway.assert_healthy(150);
}

#[test]
fn revoking_a_key_frees_its_unread_replies_and_its_uploads() {
    let shared = Shared::new(json!({"capacity": {"replyBytes": "32MiB"}}));
    let mut upload = padded(shared.chat("alice"), MIB).start_without(1);
    eventually("the upload is held", || shared.used("requestBytes") == MIB);
    let _unread = shared.leave_replies_unread(Kind::Bare);

    let rotated = json!({"users": [user("alice", "all").with(json!({"apiKey": key_of("next")}))]});
    shared.reload(rotated);
    assert_eq!(upload.status(), 401);
    eventually("nothing is held", || shared.used("replyBytes") + shared.used("requestBytes") == 0);
}

#[test]
fn removing_a_user_frees_her_calls_sessions_and_connections() {
    let shared = Shared::new(json!({}));
    let _hers = Kind::ALL.map(|kind| held_call(&shared.client("alice", kind)));
    let mut idle = shared.chat("alice").start();
    idle.finish().ok();
    let mut his = held_call(&shared.client("bob", Kind::Legacy));
    shared.fixture.wait_for(4, "tools/call");

    shared.reload(json!({"users": [user("bob", "all")]}));
    eventually("she holds nothing", || {
        !shared.gateway.admin().get("/admin/api/status").body.contains("alice")
    });
    shared.fixture.wait_for(3, "notifications/cancelled");
    shared.fixture.open_gate("go");
    assert_eq!(his.finish().text(), "held");
}

#[test]
fn a_batch_of_large_lists_is_not_copied_and_stops_at_the_budget() {
    let description = "x".repeat(3 * MIB);
    let tool = json!({"name": "t", "description": description, "inputSchema": {"type": "object"}});
    let server = raw_server(move || tool.to_string(), |_, _| {});
    let more =
        json!({"mcpServers": {"big": raw_entry(&server)}, "capacity": {"replyBytes": "64MiB"}});
    let shared = Shared::new(more);
    let list = |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/list"});
    let batch = shared.client("alice", Kind::Bare).post((0..100).map(list).collect());

    let mut unread = batch.start();
    assert_eq!(unread.status(), 200);
    assert!((60 * MIB..68 * MIB).contains(&shared.used("replyBytes")));
    shared.client("bob", Kind::Bare).assert_echoes("fx_echo");
    shared.gateway.assert_healthy(48);
    let body = unread.finish().body;
    assert_eq!(
        [r#""result":"#, "capacity.replyBytes"].map(|it| body.matches(it).count()),
        [21, 79]
    );
}

#[test]
fn unfinished_uploads_count_as_requests() {
    let limited =
        json!({"users": [user("alice", "all").with(json!({"limits": {"requestsPerDay": 3}}))]});
    let shared = Shared::new(limited.with(json!({"capacity": {"requestBytes": "32MiB"}})));
    avoid_end_of(86_400);
    let call = shared.client("alice", Kind::Bare).call_request("fx_echo", json!({}));
    let requests = [call, shared.chat("alice")].map(|request| padded(request, MIB));
    let finish = |exchange: &mut Exchange| {
        exchange.socket().write_all(b" ").unwrap();
        exchange.finish().ok()
    };
    let counted = || shared.gateway.usage()["users"]["alice"]["requestsToday"].clone();
    // A slow upload that is finished has been counted once.
    for (before, request) in requests.iter().enumerate() {
        let mut slow = request.start_without(1);
        eventually("it is counted", || counted() == before + 1);
        finish(&mut slow);
    }

    let uploads: Vec<_> = requests.iter().cycle().take(16).map(|it| it.start_without(1)).collect();
    eventually("one is left", || counted() == 3 && shared.used("requestBytes") == MIB);
    drop(uploads);
}

#[test]
fn uploads_that_fill_the_budget_are_shed_for_another_users() {
    let shared = Shared::new(json!({"capacity": {"requestBytes": "16MiB"}}));
    let upload = padded(shared.chat("alice"), 4 * MIB);
    let _uploads = [(); 4].map(|()| upload.start_without(1));
    eventually("she holds it all", || shared.used("requestBytes") == 16 * MIB);
    assert_refused(&upload.start_without(1).finish(), 503, "capacity.requestBytes");
    shared.assert_bob_is_served();
    assert_eq!(shared.usage("requestBytes")["shed"], 1);
}

#[test]
fn a_user_who_has_every_place_loses_one_call_to_another_and_is_told_that_it_may_have_run() {
    let cases = [
        ("maxInFlight", json!({"mcpServers": {"fx": {"maxInFlight": 6}}})),
        ("capacity.requests", json!({"capacity": {"requests": 6}})),
    ];
    each(cases, |(limit, more)| {
        let shared = Shared::new(more);
        let clients = Kind::ALL.map(|kind| shared.client("alice", kind));
        let held: Vec<_> = clients.iter().cycle().take(6).map(held_call).collect();
        shared.fixture.wait_for(6, "tools/call");
        assert_refused(&held_call(&clients[0]).finish(), 503, limit);

        shared.assert_bob_is_served();
        shared.fixture.open_gate("go");
        let replies = held.into_iter().map(|mut call| call.finish());
        let lost: Vec<_> = replies.filter(|reply| !reply.has_result()).collect();
        let [lost] = &lost[..] else { panic!("{lost:?}") };
        lost.assert_says(limit).assert_says("may have run");
        assert_eq!(lost.header("retry-after"), None);
    });
}

#[test]
fn a_server_that_takes_one_call_at_a_time_is_not_given_a_second_users_before_its_turn() {
    let shared = Shared::new(json!({"mcpServers": {"fx": {"maxInFlight": 1}}}));
    let mut hers = held_call(&shared.client("alice", Kind::Bare));
    shared.fixture.wait_for(1, "tools/call");
    let mut his = held_call(&shared.client("bob", Kind::Bare));
    eventually("he waits", || shared.used("maxInFlight") == 2);
    assert_eq!(shared.fixture.received("tools/call").len(), 1);
    shared.fixture.open_gate("go");
    assert_eq!([hers.finish().text(), his.finish().text()], ["held"; 2]);
}

#[test]
fn streams_that_hold_every_connection_keep_out_only_their_own_user() {
    let shared = Shared::new(json!({"capacity": {"connections": 10}}));
    let alice = shared.client("alice", Kind::Modern);
    let listen = alice.request("subscriptions/listen", json!({"notifications": {}}));
    let mut streams = Vec::new();
    eventually("she is refused", || streams.push_mut(listen.start()).status() == 503);
    shared.assert_bob_is_served();
    shared.gateway.assert_healthy(64);
}

#[test]
fn sockets_with_no_key_keep_out_neither_users_nor_the_admin_nor_the_probes() {
    let (fixture, provider) = (Fixture::stdio(Script::default()), answering_provider());
    let mut prepared = Gateway::prepare();
    prepared.set_rlimit("--nofile=256");
    let gateway = Capped::launch(prepared, config(&fixture, &provider, json!({})));
    gateway.wait_until_ready();
    let shared = Shared { gateway, fixture, provider };
    shared.reload(json!({"capacity": {"connections": 50}}));
    let mut kept = shared.chat("bob").start();
    kept.finish().ok();

    let _flood = [(); 400].map(|()| shared.gateway.connect());
    shared.assert_bob_is_served();
    kept.then(&shared.chat("bob")).unwrap().ok();
    shared.gateway.assert_healthy(64);
}

#[test]
fn a_users_sessions_never_take_the_instance_of_somebody_who_has_fewer() {
    let shared =
        Shared::new(json!({"mcpServers": {"fx": {"isolation": "session", "maxInstances": 4}}}));
    let pid = |client: &Client| client.call("fx_whoami", json!({})).structured()["pid"].clone();
    let bob = shared.client("bob", Kind::Legacy);
    let his = pid(&bob);
    (0..6).for_each(|_| drop(pid(&shared.client("alice", Kind::Legacy))));
    let mut busy = [(); 3].map(|()| held_call(&shared.client("alice", Kind::Legacy)));
    shared.fixture.wait_for(10, "tools/call");
    assert_refused(&held_call(&shared.client("alice", Kind::Legacy)).finish(), 503, "maxInstances");
    assert_eq!(pid(&bob), his);

    // His second takes one of her three, whose call fails.
    assert_ne!(pid(&shared.client("bob", Kind::Legacy)), his);
    assert!(shared.gateway.server_log("fx").contains("stopping an instance of config:alice"));
    shared.fixture.open_gate("go");
    let replies = busy.each_mut().map(Exchange::finish);
    let lost: Vec<_> = replies.iter().filter(|reply| !reply.has_result()).collect();
    let [lost] = lost[..] else { panic!("{lost:?}") };
    lost.assert_says("maxInstances");
    assert_eq!(pid(&bob), his);
}

#[test]
fn results_that_arrive_together_wait_for_room_and_none_is_lost() {
    const CALLS: usize = 24;
    let begun = Arc::new(AtomicUsize::new(0));
    let send = move |head: &str, tail: &str, reply: &mut Responder| {
        begun.fetch_add(1, Ordering::Relaxed);
        eventually("every call has begun", || begun.load(Ordering::Relaxed) == CALLS);
        reply.head(200, &[("content-type", "application/json")]);
        reply.chunk(head);
        (0..9 * 16).for_each(|_| reply.chunk([b'x'; MIB / 16]));
        reply.chunk(tail);
        reply.end();
    };
    let (to_tool, to_chat) = (send.clone(), send);
    let server = raw_server(
        || r#"{"name":"t","inputSchema":{"type":"object"}}"#.into(),
        move |id, reply| to_tool(&format!(r#"{{"id":{id},"result":{{"text":""#), r#""}}"#, reply),
    );
    let provider = Stub::new(move |_, reply| to_chat(r#"{"id":""#, r#""}"#, reply));
    let more =
        json!({"mcpServers": {"big": raw_entry(&server)}, "capacity": {"replyBytes": "16MiB"}});
    let shared = Shared::with(Fixture::stdio(Script::default()), provider, more);
    let requests =
        [shared.client("alice", Kind::Bare).call_request("big_t", json!({})), shared.chat("alice")];
    each(0..CALLS, |index| assert_eq!(requests[index % 2].send().body.len() / MIB, 9));
    shared.gateway.assert_healthy(100);
}

#[test]
fn requests_pipelined_behind_an_unanswered_one_wait_unparsed_and_are_all_answered() {
    const PROBES: usize = 10_000;
    let shared = Shared::new(json!({}));
    let held = [(); 8].map(|()| held_call(&shared.client("alice", Kind::Bare)));
    shared.fixture.wait_for(held.len(), "tools/call");
    let probes = "GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n".repeat(PROBES);
    let workers_are_idle = || {
        let states = fs::read_dir(format!("/proc/{}/task", shared.gateway.pid())).unwrap();
        let state = |task: fs::DirEntry| fs::read_to_string(task.path().join("status"));
        !states.flatten().flat_map(state).any(|status| status.contains("State:\tR"))
    };
    std::thread::scope(|threads| {
        for call in &held {
            let (mut socket, (first, rest)) =
                (call.socket(), probes.as_bytes().split_at(160 << 10));
            socket.write_all(first).unwrap();
            threads.spawn(move || socket.write_all(rest).unwrap());
        }
        shared.assert_bob_is_served();
        eventually("no thread spins", workers_are_idle);
        shared.gateway.assert_healthy(48);

        shared.fixture.open_gate("go");
        for call in &held {
            let lines = BufReader::new(call.socket()).lines().map(Result::unwrap);
            assert_eq!(lines.filter(|line| line == "ok").take(PROBES).count(), PROBES);
        }
    });
}

#[test]
fn a_client_that_pipelines_and_leaves_has_its_call_cancelled() {
    let shared = Shared::new(json!({}));
    let held = held_call(&shared.client("alice", Kind::Modern));
    shared.fixture.wait_for(1, "tools/call");
    held.socket()
        .write_all("GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n".repeat(50).as_bytes())
        .unwrap();
    drop(held);
    shared.fixture.wait_for(1, "notifications/cancelled");
}

#[test]
fn a_body_that_looks_like_requests_does_not_stall_the_next_user_of_its_connection() {
    let shared = Shared::new(json!({}));
    let alice = shared.client("alice", Kind::Bare);
    for count in 1..=4 {
        let text = "HTTP/1.1\n\n".repeat(count);
        let ignored = shared.gateway.keyless().http("POST", "/healthz");
        for request in [alice.http("POST"), ignored] {
            let mut connection = request.body(text.as_str()).start();
            if connection.finish().header("connection") != Some("close") {
                connection.then(&shared.chat("bob")).unwrap().ok();
            }
        }
    }
}

#[test]
fn results_that_are_kept_for_resuming_make_no_later_call_fail() {
    let shared = Shared::new(json!({"capacity": {"replyBytes": "4MiB"}}));
    let arguments = json!({"steps": 1, "text": "x".repeat(MIB * 3 / 4)});
    for _ in 0..8 {
        let call =
            shared.client("alice", Kind::Legacy).call_request("fx_progress", arguments.clone());
        let reply =
            call.edit(|message| message["params"]["_meta"]["progressToken"] = json!(1)).send();
        assert!(reply.is_stream() && reply.has_result());
    }
    assert_eq!(shared.used("replyBytes"), 0);
    assert!((1..=MIB).contains(&shared.used("resumeBytes")));
}

#[test]
fn calls_that_would_use_up_the_descriptors_are_refused_to_their_own_user() {
    let provider = Stub::new(|hit, reply| match hit.json()["user"].is_null() {
        true => reply.json(200, &json!({"choices": []})),
        false => reply.wait_for_hang_up(),
    });
    let (fixture, mut prepared) = (Fixture::stdio(Script::default()), Gateway::prepare());
    prepared.set_rlimit("--nofile=384");
    let gateway = Capped::launch(prepared, config(&fixture, &provider, json!({})));
    let shared = Shared { gateway, fixture, provider };
    let hanging = shared.chat("alice").edit(|chat| chat["user"] = json!("alice"));
    let _hers = Vec::from_iter(
        (1..=62).map(|count| (hanging.start(), shared.provider.wait_for_hits(count))),
    );
    assert_refused(&hanging.send(), 503, "capacity.requests");
    let _keyless = [(); 300].map(|()| shared.gateway.connect());
    shared.assert_bob_is_served();
    assert!(!shared.gateway.log().contains("Too many open files"));
}

#[test]
fn a_large_result_whose_client_has_left_is_not_read_on() {
    let server = raw_server(
        || r#"{"name":"t","inputSchema":{"type":"object"}}"#.into(),
        |id, reply| {
            reply.head(200, &[("content-type", "application/json")]);
            reply.chunk(format!(r#"{{"id":{id},"result":{{"text":"{}"#, "x".repeat(MIB)));
            for _ in 0..3000 {
                std::thread::sleep(std::time::Duration::from_millis(20));
                reply.chunk("x");
            }
        },
    );
    let shared = Shared::new(json!({"mcpServers": {"big": raw_entry(&server)}}));
    let call = shared.client("alice", Kind::Bare).call_request("big_t", json!({})).start();
    eventually("the result is arriving", || shared.used("replyBytes") > MIB / 2);
    drop(call);
    eventually("nothing is held", || shared.used("replyBytes") + shared.used("requests") == 0);
}
