//! Tests `attach --listen`: the gateway's servers, for the programs beside it.

use std::fs;

use crate::passthrough::test_env::*;
use crate::support::*;

const LISTEN: [&str; 2] = ["--listen", "127.0.0.1:0"];

/// Returns a config in which alice may use `fx`, but for its tool `count`, and not `hidden`.
fn ruled(fixture: &Fixture) -> Value {
    json!({
        "mcpServers": {"fx": fixture.entry(), "hidden": slot("bob")},
        "groups": {"some": {"mcpServers": ["fx"], "denyTools": ["fx/count"]}, "all": {}},
        "users": [user("alice", "some"), user("bob", "all")],
    })
}

fn listening(config: Value) -> (Gateway, Attach) {
    let gateway = Gateway::start(config);
    gateway.wait_for_state("fx", "ready");
    let attach = gateway.attach("alice", &LISTEN);
    eventually("the tunnel is up", || attach.local_caller().get("/v1/mcp/servers").status == 200);
    (gateway, attach)
}

fn reload(gateway: &Gateway, config: &Value) {
    gateway.write_config(config);
    gateway.admin().post("/admin/api/reload").ok();
}

#[test]
fn every_kind_of_client_calls_is_asked_and_cancels_with_no_key() {
    each(ERAS, |era| {
        let test_env = TestEnv::on_a_pipe(era);
        let attach = test_env.gateway.attach("alice", &LISTEN);
        let local_caller = attach.local_caller().capabilities(all_capabilities());
        eventually("the tunnel is up", || local_caller.get("/v1/mcp/servers").status == 200);
        // Several windows' worth, in each direction.
        let text = "0123456789".repeat(150_000);
        for (kind, (path, prefix)) in Kind::ALL.into_iter().flat_map(|it| ROUTES.map(|to| (it, to)))
        {
            let (client, echo) =
                (local_caller.clone().at(path).connect(kind), format!("{prefix}echo"));
            assert!(client.tool_names().contains(&echo));
            client.assert_echoes(&echo);
        }
        assert!(
            local_caller.connect(Kind::Bare).call("fx_echo", json!({"text": text})).text() == text
        );
        for kind in STREAMING {
            let client = local_caller.connect(kind);
            let call = client.call_request("fx_ask", json!({}));
            assert_eq!(answers_in(&converse(&client, &call, &accept("yes")).1), [accept("yes")]);
        }
        drop(
            test_env.begin(&local_caller.connect(Kind::Modern).call_request("fx_hang", json!({}))),
        );
        assert_eq!(test_env.wait_for_cancelled_call()["params"]["name"], "hang");
    });
}

#[test]
fn a_local_caller_is_the_sockets_user_whatever_key_it_shows() {
    let fixture = Fixture::http(Script::default());
    let forwarding = json!({"mcpServers": {"fx": {"forwardHeaders": ["Authorization"]}}});
    let (gateway, attach) = listening(ruled(&fixture).with(forwarding));
    for key in [key_of("bob"), gateway.admin_key(), "unknown".into()] {
        let local_caller = attach.local_caller().key(&key);
        let client = local_caller.connect(Kind::Bare);
        client.assert_echoes("fx_echo");
        client.call("fx_count", json!({})).assert_error(200, -32602);
        local_caller.clone().at("/mcp/hidden").connect(Kind::Bare).list_tools().assert_status(404);
        for path in ["/admin/api/servers", "/metrics", "/v1/models", "/v1/tunnel"] {
            local_caller.get(path).assert_status(404);
        }
    }
    let sent = format!("{:?}", fixture.traffic());
    assert!(sent.contains("Bearer unknown"));
    assert!(!sent.contains("key-of-") && !sent.contains(&gateway.admin_key()));
}

#[test]
fn a_local_caller_spends_the_users_own_limit() {
    avoid_end_of(DAY);
    let fixture = Fixture::stdio(Script::default());
    let alice = user("alice", "some").with(json!({"limits": {"requestsPerDay": 2}}));
    let (gateway, attach) =
        listening(ruled(&fixture).with(json!({"users": [alice, user("bob", "all")]})));
    let local_caller = attach.local_caller().connect(Kind::Bare);
    gateway.user("alice").connect(Kind::Bare).assert_echoes("fx_echo");
    local_caller.assert_echoes("fx_echo");
    local_caller.list_tools().assert_status(429).assert_says("requestsPerDay");
    assert_eq!(gateway.usage()["users"]["alice"]["requestsToday"], 2);
}

#[test]
fn hosts_origins_and_urls_are_the_local_ones() {
    let fixture = Fixture::stdio(Script::default());
    let (_gateway, attach) = listening(ruled(&fixture).with(json!({
        "publicUrl": "https://gw.example.com/under",
        "allowedOrigins": ["https://app.example.com"],
        "sizes": {"request": "1KiB"},
    })));
    let servers = |name, value| attach.local_caller().header(name, value).get("/v1/mcp/servers");
    for (name, value, status) in [
        ("host", "[::1]:7", 200),
        ("host", "gw.example.com", 403),
        ("host", "localhost.example.com", 403),
        ("origin", "http://localhost:3000", 200),
        ("origin", "https://app.example.com", 200),
        ("origin", "https://gw.example.com", 403),
        ("origin", "null", 403),
    ] {
        assert_eq!(servers(name, value).status, status, "{name}: {value}");
    }
    let listed = servers("host", "localhost:7").ok()["servers"].take();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(listed[0]["url"], "http://localhost:7/mcp/fx");

    let mut events = attach.local_caller().http("GET", "/sse").start();
    let endpoint = events.next_event().unwrap().data;
    assert!(endpoint.starts_with("/sse?"), "{endpoint}");
    let post = attach.local_caller().http("POST", &endpoint);
    post.clone().body(r#"{"jsonrpc":"2.0","id":7,"method":"ping"}"#).send().assert_status(202);
    assert_eq!(events.next_message().unwrap()["id"], 7);
    post.body(vec![b' '; 2 << 20]).send().assert_status(413);
}

#[test]
fn a_reload_binds_an_open_connection_and_a_revoked_key_ends_it() {
    let fixture = Fixture::stdio(Script::default());
    let config = ruled(&fixture);
    let (gateway, mut attach) = listening(config.clone());
    let echo =
        attach.local_caller().connect(Kind::Bare).call_request("fx_echo", json!({"text": "hi"}));
    let mut connection = echo.start();
    assert_eq!(connection.finish().text(), "hi");
    reload(&gateway, &config.clone().with(json!({"groups": {"some": {"denyTools": ["fx/echo"]}}})));
    connection.then(&echo).unwrap().assert_error(200, -32602);

    let alice = user("alice", "some").with(json!({"apiKey": key_of("alice-anew")}));
    reload(&gateway, &config.with(json!({"users": [alice, user("bob", "all")]})));
    assert!(!connection.then(&echo).is_ok_and(|reply| reply.status == 200));
    attach.assert_exits(4, "refused the key");
    assert_eq!(fixture.received("tools/call").len(), 1);
}

#[test]
fn a_cut_fails_the_call_and_a_gateway_that_is_away_gives_503() {
    let mut test_env = TestEnv::on_a_pipe(Era::Legacy);
    let relay = TcpRelay::to(&test_env.gateway);
    let mut command = test_env.gateway.attach_command("alice", &LISTEN);
    let attach = Attach::spawn(command.env("GREENROOM_URL", relay.url()));
    let local_caller = attach.local_caller();
    eventually("the tunnel is up", || local_caller.get("/v1/mcp/servers").status == 200);
    let client = local_caller.connect(Kind::Legacy);
    let mut call = test_env.begin(&client.call_request("fx_hang", json!({})));
    test_env.gateway.stop(Signal::KILL);
    assert!(call.try_finish().is_err());

    let refused = client.list_tools();
    refused.assert_error(503, -32603).assert_says("the tunnel to the gateway is down");
    assert_eq!(refused.header("retry-after"), Some("1"));
    test_env.gateway.launch();
    eventually("the session goes on", || client.list_tools().status == 200);
    client.assert_echoes("fx_echo");
}

#[test]
fn connections_are_bounded() {
    let fixture = Fixture::stdio(Script::default());
    let (_gateway, attach) = listening(ruled(&fixture));
    let request = attach.local_caller().http("GET", "/v1/mcp/servers");
    let hold = || {
        let mut connection = request.start();
        (connection.finish().status == 200).then_some(connection)
    };
    let mut held: Vec<_> = (0..512).map(|_| eventually("there is room", hold)).collect();
    request.send().assert_error(503, -32603).assert_says("at most 512 connections");
    held.pop();
    eventually("there is room again", hold);
}

#[test]
fn a_server_that_calls_back_while_it_starts_is_not_kept_waiting() {
    const CALLING_BACK: &str = r#"
        "$0" tools > said/listed
        "$0" call other_echo '{"text": "from afar"}' > said/other
        "$0" call fx_echo 2> said/own
        exec "$@""#;
    each(["background", "lazy"], |start| {
        let [other, own] = [(); 2].map(|()| Fixture::stdio(Script::default()));
        let long_timeouts = json!({"start": start, "timeouts": {"start": "10m", "list": "10m"}});
        let config =
            super::config(long_timeouts).with(json!({"mcpServers": {"other": other.entry()}}));
        let gateway = Gateway::start(config);
        gateway.wait_for_state("other", "ready");
        // A server can create no file directly in the folder of the config.
        fs::create_dir(gateway.path("said")).unwrap();
        let mut command = gateway.attach_command("alice", &LISTEN);
        command.args([
            "--name",
            "fx",
            "--",
            "sh",
            "-c",
            CALLING_BACK,
            env!("CARGO_BIN_EXE_greenroom"),
        ]);
        let attach = Attach::spawn(command.arg(Fixture::program()).args(own.args()));
        gateway.wait_for_server("fx", |it| it["state"] == "ready" || it["state"] == "idle");

        // A local caller that begins a start waits for it, however long it takes.
        attach.local_caller().connect(Kind::Bare).assert_echoes("fx_echo");
        let said = |name| fs::read_to_string(gateway.path("said").join(name)).unwrap();
        assert!(said("listed").contains("other_echo"), "{}", said("listed"));
        assert_eq!(said("other").trim(), "from afar");
        assert!(said("own").contains("still starting"), "{}", said("own"));
    });
}

#[test]
fn an_address_that_cannot_be_used_starts_no_server() {
    let (gateway, fixture) =
        (Gateway::start(super::config(json!({}))), Fixture::stdio(Script::default()));
    let taken = gateway.url().replace("http://", "");
    for (address, code, words) in [
        ("0.0.0.0:0", 2, "must be a loopback address"),
        ("[::]:0", 2, "must be a loopback address"),
        ("7331", 2, "like 127.0.0.1:7331"),
        (&taken.replace("127.0.0.1", "localhost"), 1, "cannot listen on 127.0.0.1:"),
    ] {
        let mut command = gateway.attach_command("alice", &["--listen", address]);
        let mut attach = Attach::spawn(command.args(fixture.attach_args("fx")));
        assert_eq!(attach.wait_for_exit().code(), Some(code));
        attach.wait_for_log(words);
    }
    assert!(fixture.starts().is_empty());
}

#[test]
fn another_account_on_the_machine_is_refused() {
    use std::os::unix::process::CommandExt;

    // Only root can run a program as somebody else.
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::start(ruled(&fixture));
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let cases =
        [("127.0.0.1:0", "127.0.0.1"), ("127.0.0.1:0", "::ffff:127.0.0.1"), ("[::1]:0", "::1")];
    for (address, host) in cases.into_iter().filter(|it| has_ipv6 || !it.1.contains(':')) {
        let attach = gateway.attach("alice", &["--listen", address]);
        eventually("the tunnel is up", || {
            attach.local_caller().get("/v1/mcp/servers").status == 200
        });
        let line = attach.wait_for_log("listening on http://");
        let port = line.split('/').nth(2).unwrap().rsplit(':').next().unwrap();
        let reply_to = |uid| {
            let script = r#"exec 3<>"/dev/tcp/$0/$1"
                printf 'GET /v1/mcp/servers HTTP/1.1\r\nHost: localhost\r\n\r\n' >&3; head -n 1 <&3"#;
            let mut bash = std::process::Command::new("/bin/bash");
            let output = bash.args(["-c", script, host, port]).current_dir("/").uid(uid).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        assert_eq!(reply_to(0).trim(), "HTTP/1.1 200 OK", "{host}");
        assert_eq!(reply_to(4242).trim(), "HTTP/1.1 403 Forbidden", "{host}");
    }
}
