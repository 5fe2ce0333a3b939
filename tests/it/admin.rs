//! Tests the basics of the admin API: health, the servers' states, and restart.

use crate::support::*;

#[test]
fn the_gateway_is_healthy_and_ready_whatever_its_servers_do() {
    let (port, stuck) =
        (Port::reserve(), Fixture::stdio(Script::default().fault("*", Fault::Hang)));
    let gateway = Gateway::start(json!({"mcpServers": {
        "missing": {"command": "./no-such-program"},
        "stuck": stuck.entry(),
        "unreachable": {"url": format!("http://{}/mcp", port.address())},
    }}));
    for (name, state) in [("missing", "failed"), ("stuck", "starting"), ("unreachable", "backoff")]
    {
        gateway.wait_for_state(name, state);
    }
    gateway.keyless().get("/healthz").assert_status(200);
    gateway.keyless().get("/readyz").assert_status(200);
}

#[test]
fn only_admins_are_let_in() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::ready(json!({
        "mcpServers": {"fx": fixture.entry()},
        "groups": {"all": {}},
        "users": [user("alice", "all").with(json!({"admin": true})), user("bob", "all")],
    }));
    let routes = [
        ("GET", "servers"),
        ("GET", "servers/fx"),
        ("GET", "usage"),
        ("POST", "servers/fx/restart"),
    ];
    for (verb, route) in routes {
        let status =
            |caller: Caller| caller.http(verb, &format!("/admin/api/{route}")).send().status;
        let callers =
            [gateway.keyless(), gateway.user("nobody"), gateway.user("bob"), gateway.user("alice")];
        assert_eq!(callers.map(status), [401, 401, 403, 200], "{verb} {route}");
    }
    assert_eq!(fixture.starts().len(), 2);
}

#[test]
fn a_server_is_described_the_same_alone_and_in_the_list() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::scripted(transport, era, Script::default().listing(&["a", "b"]));
        let gateway = Gateway::serving(&fixture);
        let expected = json!({
            "name": "fx",
            "transport": transport,
            "state": "ready",
            "protocolVersion": if era == Era::Modern { MODERN_VERSION } else { LEGACY_VERSIONS[0] },
            "pid": (transport == Transport::Stdio).then(|| fixture.running()[0]),
            "restarts": 0,
            "tools": 2,
            "inFlight": 0,
            "lastError": null,
        });
        let listed = gateway.admin().get("/admin/api/servers").ok()["servers"][0].take();
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(
                (gateway.server("fx").get(field), listed.get(field)),
                (Some(value), Some(value)),
                "{field}"
            );
        }
    });
}

#[test]
fn calls_in_flight_are_counted_however_they_end() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        let client = gateway.client(Kind::Modern);
        let [mut answered, abandoned] =
            [(); 2].map(|()| client.call_request("fx_echo", json!({"gate": "go"})).start());
        fixture.wait_for(2, "tools/call");
        client.call("fx_fault", json!(Fault::error(4242))).error();
        gateway.wait_for_server("fx", |server| server["inFlight"] == 2);
        drop(abandoned);
        gateway.wait_for_server("fx", |server| server["inFlight"] == 1);
        fixture.open_gate("go");
        answered.finish().result();
        gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
    });
}

#[test]
fn restart_replaces_one_server_and_answers_once_it_is_ready() {
    let [target, other] = [(); 2].map(|()| Fixture::stdio(Script::default()));
    let gateway =
        Gateway::ready(json!({"mcpServers": {"fx": target.entry(), "other": other.entry()}}));
    let (old, client) = (gateway.server_pid("fx"), gateway.client(Kind::Legacy));

    let restarted = gateway.admin().post("/admin/api/servers/fx/restart").ok();
    assert_eq!(restarted["state"], "ready");
    assert_ne!(restarted["pid"], old);
    assert_eq!(client.call("fx_whoami", json!({})).structured()["pid"], restarted["pid"]);
    eventually("the old process is gone", || !target.is_alive(old));
    assert_eq!(other.starts().len(), 1);
}

#[test]
fn a_restart_that_fails_is_502_with_the_cause() {
    let gateway = Gateway::start(json!({"mcpServers": {"fx": {"command": "./no-such-program"}}}));
    let server = gateway.admin().post("/admin/api/servers/fx/restart").assert_status(502).json();
    assert_eq!((&server["name"], &server["state"]), (&json!("fx"), &json!("failed")));
    assert!(server["lastError"].as_str().unwrap().contains("no-such-program"), "{server}");
}

#[test]
fn an_unknown_server_is_404() {
    let gateway = Gateway::start(json!({}));
    gateway.admin().get("/admin/api/servers/absent").assert_status(404);
    gateway.admin().post("/admin/api/servers/absent/restart").assert_status(404);
}
