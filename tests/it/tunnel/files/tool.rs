//! Tests `greenroom_transfer`.

use super::*;

const TOOL: &str = "greenroom_transfer";

fn with_progress(client: &Client, from: &str, to: &str) -> Request {
    let arguments = json!({"from": from, "to": to});
    let params = json!({"name": TOOL, "arguments": arguments, "_meta": {"progressToken": "mine"}});
    client.request("tools/call", params)
}

#[track_caller]
fn assert_fails(reply: &Reply, words: &str) {
    assert!(reply.result()["isError"] == true && reply.body.contains(words), "{reply:?}");
}

#[test]
fn every_kind_of_client_can_copy() {
    let shares = Shares::new();
    shares.write("a/file", "abc");
    for kind in Kind::ALL {
        let (client, to) = (shares.gateway.user("alice").connect(kind), format!("b:{kind:?}"));
        assert_eq!(client.tool_names(), [TOOL]);
        let arguments = json!({"from": "a:file", "to": to});
        let copied = json!({"to": to, "size": 3, "sha256": SHA256_OF_ABC});
        let reply = client.call(TOOL, arguments.clone());
        assert_eq!(reply.structured(), copied);
        assert_eq!(reply.result()["resultType"] == "complete", kind == Kind::Modern);
        shares.assert_holds(&format!("b/{kind:?}"), "abc");
        let refused = client.call(TOOL, arguments.clone());
        assert_fails(&refused, "`overwrite: true` replaces it");
        assert_eq!(
            client.call(TOOL, arguments.with(json!({"overwrite": true}))).structured(),
            copied
        );
    }
}

#[test]
fn it_reports_progress_and_can_be_cancelled() {
    let shares = Shares::new();
    shares.write_endless("a/big");
    fs::create_dir(shares.gateway.path("a/in")).unwrap();
    for (kind, to, folder) in [(Kind::Modern, "b:", "b"), (Kind::Legacy, "a:in", "a/in")] {
        let client = shares.gateway.user("alice").connect(kind);
        let request = with_progress(&client, "a:big", to).edit(|body| body["id"] = json!("copy"));
        let mut exchange = request.start();
        let [first, second] =
            [(); 2].map(|()| exchange.until("notifications/progress")["params"].take());
        assert_eq!(
            (&first["progressToken"], &first["total"]),
            (&json!("mine"), &json!(64_u64 << 30))
        );
        assert!(first["progress"].as_u64() < second["progress"].as_u64());
        shares.wait_for_draft(folder);
        match kind {
            Kind::Modern => drop(exchange),
            _ => _ = client.notify("notifications/cancelled", json!({"requestId": "copy"})),
        }
        shares.wait_until_empty(folder);
    }
    assert!(shares.wait_for_audit(2).iter().all(|it| it["error"] == "the transfer was cancelled"));
}

#[test]
fn it_outlasts_the_call_timeout() {
    let shares = Shares::with(json!({"timeouts": {"call": "50ms"}}));
    shares.write_endless("a/big");
    let client = shares.gateway.user("alice").connect(Kind::Modern);
    let mut exchange = with_progress(&client, "a:big", "b:").start();
    // They come 100 ms apart.
    for _ in 0..3 {
        assert_eq!(exchange.next_message().unwrap()["method"], "notifications/progress");
    }
}

#[test]
fn it_takes_only_slots_that_the_caller_may_use() {
    let shares = Shares::new();
    shares.write("a/file", "abc");
    let (client, own) =
        (shares.gateway.user("dave").connect(Kind::Bare), shares.gateway.path("local/f"));
    for (arguments, refusal) in [
        (json!({"from": "a:file", "to": own}), "`to` must be `slot:path`"),
        (json!({"from": "a/file", "to": "a:copy"}), "`from` must be `slot:path`"),
        (json!({"from": "a:file", "to": "b:"}), "there is no slot"),
        (json!({"from": "a:file"}), "missing field `to`"),
    ] {
        assert_fails(&client.call(TOOL, arguments), refusal);
    }
    assert_eq!(shares.entries("a"), ["file"]);
    assert!(shares.entries("b").is_empty() && shares.entries("local").is_empty());

    let gateway = &shares.gateway;
    for caller in [gateway.user("carol"), gateway.admin(), gateway.user("alice").at("/mcp/a")] {
        let client = caller.connect(Kind::Bare);
        assert!(client.tool_names().is_empty());
        client.call(TOOL, json!({"from": "a:file", "to": "b:"})).assert_error(200, -32602);
    }
}

#[test]
fn no_servers_tool_can_take_its_name() {
    let prefixed = Fixture::stdio(Script::default().listing(&["transfer"]));
    let bare = Fixture::stdio(Script::default().listing(&[TOOL]));
    let servers =
        json!({"greenroom": prefixed.entry(), "bare": bare.entry().with(json!({"prefix": false}))});
    let shares = Shares::with(json!({"mcpServers": servers}));
    shares.write("a/file", "abc");
    let client = shares.gateway.user("alice").connect(Kind::Legacy);
    let names = client.tool_names();
    assert!(names.len() == 3 && names[0] == TOOL && names[1] != TOOL, "{names:?}");
    assert_eq!(client.call(TOOL, json!({"from": "a:file", "to": "b:"})).structured()["size"], 3);
    assert!(prefixed.received("tools/call").is_empty() && bare.received("tools/call").is_empty());
    for name in &names[1..] {
        client.call(name, json!({}));
    }
    assert_eq!([&prefixed, &bare].map(|it| it.received("tools/call").len()), [1, 1]);
}
