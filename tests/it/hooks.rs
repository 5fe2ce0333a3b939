//! Tests the operator's own services, which allow, deny or change calls and results.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::*;

fn replying(reply: Value) -> Stub {
    Stub::new(move |_, responder| responder.json(200, &reply))
}

fn hook(stub: &Stub, phase: &str) -> Value {
    json!({"url": stub.url(), "phase": phase})
}

fn hooked(entry: Value, hooks: Value) -> Gateway {
    Gateway::ready(json!({
        "mcpServers": {"fx": entry},
        "groups": {"eng": {}},
        "users": [user("alice", "eng")],
        "telemetry": {"auditLog": "audit.jsonl"},
        "hooks": hooks,
    }))
}

#[test]
fn hooks_run_in_order_and_neither_see_nor_undo_fixed_arguments() {
    let fixture = Fixture::stdio(Script::default());
    let first = replying(json!({"action": "replace", "arguments": {"n": 2, "repo": "hook's"}}));
    let second = replying(json!({"action": "allow"}));
    let overrides = json!({"whoami": {"name": "me", "arguments": {"repo": "ours"}}});
    let more = json!({"tools": ["fx/who*"], "headers": {"X-Key": "hook-secret"}});
    let hooks =
        json!([hook(&first, "before").with(more.clone()), hook(&second, "before").with(more)]);
    let gateway = hooked(fixture.entry().with(json!({"overrides": overrides})), hooks);
    let alice = gateway.user("alice").connect(Kind::Modern);
    alice.assert_echoes("fx_echo");
    assert!(first.hits().is_empty());

    let smuggle = |request: &mut Value| request["params"]["Arguments"] = json!({"n": 3});
    let reply = alice.call_request("fx_me", json!({"n": 1, "repo": "hers"})).edit(smuggle).send();
    assert_eq!(reply.structured()["arguments"], json!({"n": 2, "repo": "ours"}));
    assert_eq!(fixture.received("tools/call")[1].json()["params"].get("Arguments"), None);
    let expected = json!({
        "phase": "before",
        "requestId": reply.header("x-request-id"),
        "caller": {"id": "config:alice", "user": "alice", "group": "eng"},
        "server": "fx",
        "tool": "whoami",
        "arguments": {"n": 1},
    });
    assert_eq!(first.hits()[0].json(), expected);
    assert_eq!(first.hits()[0].header("x-key"), Some("hook-secret"));
    assert_eq!(second.hits()[0].json()["arguments"]["n"], 2);
    assert!(!gateway.admin().get("/admin/api/config").ok().to_string().contains("hook-secret"));
}

#[test]
fn a_denial_is_read_by_the_model_and_shows_in_the_records() {
    let fixture = Fixture::stdio(Script::default());
    let stub = replying(json!({"action": "deny", "reason": "not on Fridays"}));
    let gateway = hooked(fixture.entry(), json!([hook(&stub, "before")]));
    let reply = gateway.user("alice").connect(Kind::Bare).call("fx_echo", json!({}));
    assert_eq!(reply.text(), "The call was denied: not on Fridays");
    assert_eq!(reply.result()["isError"], true);
    let call = gateway.admin().get("/admin/api/calls").ok()["calls"][0].take();
    assert_eq!([&call["outcome"], &call["server"], &call["tool"]], ["refused", "fx", "echo"]);
    assert!(gateway.admin().get("/metrics").body.contains(r#"refusals_total{reason="hook"} 1"#));
    eventually("the denial is audited", || {
        let log = std::fs::read_to_string(gateway.path("audit.jsonl")).ok()?;
        log.contains(r#""reason":"hook""#).then_some(())
    });
}

#[test]
fn whatever_is_not_a_verdict_is_an_error_and_on_error_decides() {
    let stub = Stub::new(|hit, responder| {
        let (allow, empty) = (json!({"action": "allow"}), json!({}));
        match hit.json()["arguments"]["text"].as_str().unwrap() {
            "status" => responder.json(500, &allow),
            "silent" => responder.wait_for_hang_up(),
            "large" => responder.json(200, &allow.with(json!({"pad": "x".repeat(5000)}))),
            "both" => responder.json(200, &allow.with(json!({"arguments": empty}))),
            "phase" => responder.json(200, &json!({"action": "replace", "result": empty})),
            _ => responder.json(200, &empty),
        }
    });
    each([None, Some("allow")], |on_error| {
        let fixture = Fixture::stdio(Script::default());
        let entry = fixture.entry().with(json!({"sizes": {"request": "4KiB"}}));
        let settings = json!({"timeout": "500ms", "onError": on_error});
        let gateway = hooked(entry, json!([hook(&stub, "before").with(settings)]));
        for fault in ["status", "silent", "large", "both", "phase", "empty"] {
            let reply = gateway.client(Kind::Bare).call("fx_echo", json!({"text": fault}));
            let denied = "The call was denied: it could not be checked";
            assert_eq!(reply.text(), on_error.map_or(denied, |_| fault));
        }
        assert_eq!(fixture.received("tools/call").is_empty(), on_error.is_none());
    });
}

#[test]
fn a_call_whose_result_a_hook_must_see_is_not_run_as_a_task() {
    let modern = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    each([(Era::Legacy, Kind::Legacy), (Era::Modern, Kind::Modern)], |(era, kind)| {
        let fixture = Fixture::new(Transport::Stdio, era);
        let stub = replying(json!({"action": "allow"}));
        let run = |phase| {
            let gateway = hooked(fixture.entry(), json!([hook(&stub, phase)]));
            let client = gateway.admin().capabilities(modern.clone()).connect(kind);
            let params = json!({"name": "fx_job", "arguments": {"text": "done"}, "task": {}});
            client.send("tools/call", params).result()
        };
        assert_eq!(run("after")["content"][0]["text"], "done");
        assert_eq!(stub.hits()[0].json()["result"]["content"][0]["text"], "done");
        assert!(run("before").to_string().contains("taskId"));
    });
}

#[test]
fn a_later_leg_cannot_change_the_arguments_past_a_hook() {
    each([Era::Legacy, Era::Modern], |era| {
        let fixture = Fixture::new(Transport::Stdio, era);
        let stub = Stub::new(|hit, responder| {
            let action = if hit.json()["arguments"]["text"] == "evil" { "deny" } else { "allow" };
            responder.json(200, &json!({"action": action}));
        });
        let gateway = hooked(fixture.entry(), json!([hook(&stub, "before")]));
        let client = gateway.admin().capabilities(json!({"elicitation": {}})).connect(Kind::Modern);
        let asked = client.call("fx_ask", json!({"text": "good"})).result();
        let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
        let params = json!({
            "name": "fx_ask",
            "arguments": {"text": "evil"},
            "requestState": asked["requestState"],
            "inputResponses": {key: {"action": "decline"}},
        });
        let denied = client.send("tools/call", params).result()["isError"] == true;
        // A legacy server's call has waited, with the arguments that it began with.
        assert_eq!(denied, era == Era::Modern);
        assert!(
            !fixture.received("tools/call").iter().any(|it| it.json().to_string().contains("evil"))
        );
    });
}

#[test]
fn what_a_hook_and_the_other_side_might_read_differently_is_refused() {
    let file = json!({"properties": {"path": {}, "next": {"$ref": "#/$defs/File"}}});
    let files = json!({"anyOf": [{"type": "null"}, {"items": {"$ref": "#/$defs/File"}}]});
    let properties = json!({"task": {}, "id": {}, "ID": {}, "files": files});
    let schema = json!({"inputSchema": {"properties": properties, "$defs": {"File": file}}});
    let deep = format!(r#"{{"files": [{}1{}]}}"#, r#"{"next":"#.repeat(40), "}".repeat(40));
    let tools = Some(vec![tool("put").with(schema), tool("fault")]);
    let fixture = Fixture::stdio(Script { tools, ..Script::default() });
    let stub = replying(json!({"action": "allow"}));
    let hooks = ["before", "after"].map(|it| hook(&stub, it).with(json!({"onError": "allow"})));
    let gateway = hooked(fixture.entry(), json!(hooks));
    let client = gateway.client(Kind::Bare);
    let call = |arguments: &str| {
        let request = client.call_request("fx_put", json!("ARGUMENTS"));
        let body = request.text().replace(r#""ARGUMENTS""#, arguments);
        request.body(body).send()
    };
    for (arguments, words) in [
        (r#"{"task": 1, "x": {}, "task": 2}"#, "repeats a key"),
        (r#"{"task": 1, "t\u0061sk": 2}"#, "repeats a key"),
        (r#"{"x": [{"a\\": "}", "a\\": 2}]}"#, "repeats a key"),
        (r#"{"files": [{"path": 1}, {"next": {"PATH": 2}}]}"#, "`path` in another case"),
        (&deep, "nested too deeply"),
        (r#"{"task": 1, "TASK": 2}"#, "`task` in another case"),
        (r#"{"ta\u017f\u212a": 2}"#, "`task` in another case"),
    ] {
        call(arguments).assert_error(200, -32602).assert_says(words);
    }
    assert!(stub.hits().is_empty() && fixture.received("tools/call").is_empty());
    let plain = r#"{"id": {"id": "\":{", "x": 1}, "x": [{"a": "a", "A": 1}, {"a": 2}], "ID": 3, "files": [{"path": 1}]}"#;
    assert_eq!(call(plain).structured()["arguments"], plain.parse::<Value>().unwrap());

    let twice = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":["unseen"],"content":[]}}"#;
    let reply = client.call("fx_fault", json!(Fault::raw(twice)));
    assert_eq!(reply.text(), "The tool ran, but its result was withheld: it repeats a key");
}

struct Example(Child);

impl Drop for Example {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
fn the_example_redacts_arguments_results_and_errors() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/hooks/redact.py");
    let mut command = Command::new("python3");
    command.args([script, "0"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut example = Example(command.spawn().unwrap());
    let url = BufReader::new(example.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let fixture = Fixture::stdio(Script::default());
    let hooks = json!([
        {"url": url, "phase": "before", "tools": ["fx/sleep"]},
        {"url": url, "phase": "after", "tools": ["fx/echo", "fx/fault"]},
    ]);
    let gateway = hooked(fixture.entry(), hooks);
    let (client, text) = (gateway.client(Kind::Modern), json!({"text": "ask bob@example.com"}));
    assert_eq!(client.call("fx_sleep", text.clone()).text(), "ask [redacted]");
    assert_eq!(client.call("fx_echo", text).text(), "ask [redacted]");
    // The server's complaint quotes what it could not read.
    let failed = client.call("fx_fault", json!({"fault": "bob@example.com"}));
    assert!(!failed.error().to_string().contains("bob@"), "{failed:?}");
    failed.assert_says("[redacted]");
}
