//! Tests three nodes behind nginx, which come and go while clients of every kind keep calling.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::support::*;

const SERVERS: [&str; 4] = ["stdio", "http", "single", "slot"];

/// A cluster and its servers, whose fields are in the order in which they are stopped.
struct TestEnv {
    _attach: Attach,
    balancer: Balancer,
    nodes: Nodes,
    fixtures: [Fixture; 4],
}

#[derive(Debug)]
struct Failure {
    began: Instant,
    ended: Instant,
    #[expect(dead_code, reason = "it is printed")]
    account: String,
}

impl TestEnv {
    fn new() -> Self {
        let fixtures = [Transport::Stdio, Transport::Http, Transport::Stdio, Transport::Stdio]
            .map(|transport| Fixture::new(transport, Era::Legacy));
        let [stdio, http, single, tunnelled] = &fixtures;
        let servers = json!({
            "stdio": stdio.entry(),
            "http": http.entry(),
            "single": single.entry().with(json!({"singleton": true})),
            "slot": slot("alice"),
        });
        let groups = json!({"all": {"mcpServers": ["*", "slot"]}});
        let nodes = Nodes::start(3, json!({"mcpServers": servers, "groups": groups}));
        let balancer = Balancer::before(&nodes);
        let mut attach = nodes[0].attach_command("alice", &[]);
        attach.args(tunnelled.attach_args("slot")).env("GREENROOM_URL", balancer.url());
        let attach = Attach::spawn(&mut attach);
        nodes.iter().for_each(Gateway::wait_until_ready);
        Self { _attach: attach, balancer, nodes, fixtures }
    }

    /// Runs `change` while each kind of client keeps calling each server. `change` is given a way to wait
    /// until all of them have ended a few more calls. Checks that no call ran twice.
    fn under_load(&mut self, change: impl FnOnce(&mut Nodes, &dyn Fn())) -> Vec<Failure> {
        let clients = Kind::ALL.map(|kind| self.balancer.user("bob").connect(kind));
        let callers = clients.iter().flat_map(|it| SERVERS.map(|server| (it, server)));
        let callers: Vec<_> =
            callers.map(|(it, server)| (it, server, AtomicUsize::new(0))).collect();
        let (over, failures) = (CancellationToken::new(), Mutex::new(Vec::new()));
        let keep_calling = |(client, server, ended): &(&Client, &str, AtomicUsize)| {
            while !over.is_cancelled() {
                let (number, began) = (ended.load(Ordering::Relaxed), Instant::now());
                let text = format!("{server} {:?} {number}", client.kind);
                let arguments = json!({"ms": number % 3 * 15, "text": text});
                let call = client.call_request(&format!("{server}_sleep"), arguments);
                match call.start().try_finish() {
                    Ok(reply) if reply.has_result() && reply.text() == text => {}
                    other => {
                        let account = format!("{text}: {other:?}");
                        failures.lock().push(Failure { began, ended: Instant::now(), account });
                    }
                }
                ended.fetch_add(1, Ordering::Relaxed);
            }
        };
        let go_on = || {
            for (.., ended) in &callers {
                let before = ended.load(Ordering::Relaxed);
                eventually("a client ends calls", || ended.load(Ordering::Relaxed) > before + 1);
            }
        };
        thread::scope(|scope| {
            let _over = over.clone().drop_guard();
            for caller in &callers {
                scope.spawn(|| keep_calling(caller));
            }
            go_on();
            change(&mut self.nodes, &go_on);
            go_on();
        });
        for fixture in &self.fixtures {
            let mut seen = HashSet::new();
            for call in fixture.received("tools/call") {
                let text = call.json()["params"]["arguments"]["text"].to_string();
                assert!(seen.insert(text.clone()), "{text} ran twice");
            }
        }
        failures.into_inner()
    }
}

#[test]
fn a_rolling_restart_fails_no_call_and_runs_none_twice() {
    let mut test_env = TestEnv::new();
    let failures = test_env.under_load(|nodes, _| {
        for node in nodes.iter_mut() {
            assert!(node.stop(Signal::TERM).success());
            node.launch();
        }
    });
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(test_env.fixtures[2].running().len(), 1);
    assert_eq!(test_env.fixtures[3].starts().len(), 1);
}

/// Waits for Redis to catch up. Until it has seen a node's socket close, it counts a call to that node as
/// delivered.
fn let_catch_up(redis: &Redis) {
    let mut socket = TcpStream::connect(redis.url().replace("redis://", "")).unwrap();
    socket.write_all(b"PING\r\n").unwrap();
    socket.read_exact(&mut [0; 7]).unwrap();
}

#[test]
fn no_call_fails_that_begins_after_a_node_was_killed() {
    let mut test_env = TestEnv::new();
    let mut deaths = Vec::new();
    let failures = test_env.under_load(|nodes, go_on| {
        for node in 0..nodes.len() {
            let alive = Instant::now();
            nodes[node].stop(Signal::KILL);
            let_catch_up(&nodes.redis);
            deaths.push((alive, Instant::now()));
            go_on();
            nodes[node].launch();
            go_on();
        }
    });
    let was_under_way =
        |it: &Failure| deaths.iter().any(|(alive, dead)| it.began < *dead && it.ended > *alive);
    let others: Vec<_> = failures.iter().filter(|it| !was_under_way(it)).collect();
    assert!(others.is_empty(), "{others:#?} after {deaths:?}");
}

#[test]
fn killing_a_node_spares_the_calls_in_flight_on_the_others() {
    let fixture = Fixture::stdio(Script::default().fault("tools/call", Fault::gate("go")));
    let mut nodes = Nodes::ready(json!({"mcpServers": {"fx": fixture.entry()}}));
    let balancer = Balancer::before(&nodes);
    let clients = Kind::ALL.map(|kind| balancer.user("bob").connect(kind));
    let call = |client: &Client| client.call_request("fx_echo", json!({"text": "hi"})).start();
    let calls: Vec<_> = clients.iter().flat_map(|it| [(); 3].map(|()| call(it))).collect();
    fixture.wait_for(9, "tools/call");

    nodes[1].stop(Signal::KILL);
    fixture.open_gate("go");
    let outcomes = calls.into_iter().map(|mut call| call.try_finish());
    assert_eq!(outcomes.filter(|it| it.as_ref().is_ok_and(Reply::has_result)).count(), 6);
    assert_eq!(fixture.received("tools/call").len(), 9);
    clients.iter().cycle().take(9).for_each(|client| client.assert_echoes("fx_echo"));
}

#[test]
fn a_request_whose_body_is_still_coming_is_served_by_a_node_that_shuts_down() {
    let fixture = Fixture::stdio(Script::default());
    let mut nodes = Nodes::start(1, json!({"mcpServers": {"fx": fixture.entry()}}));
    let address = nodes[0].url().replace("http://", "");
    let params = json!({"name": "fx_echo", "arguments": {"text": "in time"}});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let (body, key) = (body.to_string(), key_of("bob"));
    let mut socket = TcpStream::connect(&address).unwrap();
    let head = format!("POST /mcp HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}");
    write!(socket, "{head}\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();

    nodes[0].signal(Signal::TERM);
    eventually("it refuses connections", || TcpStream::connect(&address).is_err());
    socket.write_all(body.as_bytes()).unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("in time"), "{reply}");
    assert!(nodes[0].wait_for_exit().success());
}

#[test]
fn streams_and_large_bodies_pass_the_balancer() {
    let fixture = Fixture::stdio(Script::default());
    let nodes = Nodes::ready(json!({"mcpServers": {"fx": fixture.entry()}}));
    let balancer = Balancer::before(&nodes);
    let client = balancer.user("bob").connect(Kind::Modern);
    let mut stream = client.listen(&[]);
    fixture.rescript(|script| script.tools = Some(vec![tool("echo"), tool("new")]));
    fixture.announce_tools();
    stream.until("notifications/tools/list_changed");

    let text = "x".repeat(2 << 20);
    assert!(client.call("fx_echo", json!({"text": text})).text() == text);
}
