//! Tests what counts as a change, and how it is shown and approved.

use super::*;

#[track_caller]
fn assert_holds(reply: Reply, text: &str) {
    assert!(reply.body.contains(text), "no {text:?} in {reply:?}");
}

#[test]
fn an_approval_reaches_open_sessions_and_going_back_is_a_change_again() {
    let fixture = fixture();
    let gateway = Gateway::start(config(fixture.entry()));
    assert_eq!(listed(&gateway), ["fx_read", "fx_steady"]);
    let clients = [Kind::Legacy, Kind::Modern].map(|kind| gateway.user("alice").connect(kind));
    clients.iter().for_each(|client| assert_eq!(client.tool_names().len(), 2));

    fixture.rescript(|script| {
        script.tools = tools("Reads more");
        script.tools.as_mut().unwrap().push(tool("write"));
    });
    restart(&gateway);
    clients.iter().for_each(|client| assert_eq!(client.tool_names(), ["fx_steady"]));
    eventually("both are announced", || audited(&gateway, "withheld").len() == 2);
    assert_eq!(gateway.server("fx")["withheld"], 2);
    assert_holds(gateway.admin().get("/metrics"), r#"greenroom_server_withheld{server="fx"} 2"#);
    restart(&gateway);

    let mut streams = clients.each_ref().map(|client| client.listen(&[]));
    gateway.user("alice").post(APPROVE).assert_status(403);
    assert_eq!(gateway.admin().post(APPROVE).ok()["withheld"], 0);
    for (client, stream) in clients.iter().zip(&mut streams) {
        stream.until(LIST_CHANGED);
        assert_eq!(client.list_tools().result()["tools"][0]["description"], "Reads more");
        client.call("fx_write", json!({})).result();
    }
    let entry = eventually("it is audited", || audited(&gateway, "approval").pop());
    assert_eq!([&entry["user"], &entry["tools"]], [&json!("admin"), &json!(["read", "write"])]);
    assert_eq!(audited(&gateway, "withheld").len(), 2);

    reword(&gateway, &fixture, "Reads");
    assert_eq!(listed(&gateway), ["fx_steady"]);
}

#[test]
fn only_the_spelling_of_a_definition_may_change() {
    let nested = |leaf| format!("{}{leaf}{}", "[".repeat(500), "]".repeat(500));
    let (deep, deeper) = (format!(r#""x":{}"#, nested(1)), format!(r#""x":{}"#, nested(2)));
    let cases = [
        ("order", r#""a":1,"b":{"c":[1,2],"d":2}"#, r#" "b" : {"d":2, "c":[1, 2]}, "a":1"#, true),
        ("escapes", r#""title":"é/A""#, r#""t\u0069tle":"\u00e9\/\u0041""#, true),
        ("deep_alike", deep.as_str(), &deep.replace('[', "[ "), true),
        ("deep", deep.as_str(), deeper.as_str(), false),
        (
            "long",
            r#""x":123456789012345678901234567890"#,
            r#""x":123456789012345678901234567891"#,
            false,
        ),
        ("repeated", r#""title":"a""#, r#""title":"b","title":"a""#, false),
        ("swapped", r#""title":"a","title":"b""#, r#""title":"b","title":"a""#, false),
        ("items", r#""x":[1,2]"#, r#""x":[2,1]"#, false),
        ("surrogate", r#""title":"\ud800""#, r#""title":"\ud801""#, false),
        ("hint", r#""annotations":{}"#, r#""annotations":{"readOnlyHint":true}"#, false),
    ];
    let listing = |changed: bool| {
        let tools = cases.map(|(name, before, after, _)| {
            let members = if changed { after } else { before };
            format!(r#"{{"name":"{name}","inputSchema":{{"type":"object"}},{members}}}"#)
        });
        let reply =
            format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"tools":[{}]}}}}"#, tools.join(","));
        Script::default().fault("tools/list", Fault::raw(&reply))
    };
    let fixture = Fixture::stdio(listing(false));
    let gateway = Gateway::ready(config(fixture.entry()));
    assert_eq!(review(&gateway)["state"], "pinned");
    fixture.set_script(&listing(true));
    restart(&gateway);
    let changes = review(&gateway)["changes"].take();
    for (name, _, _, is_same) in cases {
        let is_withheld = changes.as_array().unwrap().iter().any(|it| it["tool"] == name);
        assert_eq!(is_withheld, !is_same, "{name}");
    }
}

#[test]
fn a_digest_approves_only_what_was_shown_and_nothing_shown_is_invisible() {
    let fixture = fixture();
    let gateway = Gateway::ready(config(fixture.entry()));
    reword(&gateway, &fixture, "Reads é\u{200b}\u{202e}\u{e0041}\u{fe0f}\u{3164}\u{a0}\x1b\nmore");
    let shown = review(&gateway);
    let lines = json!([
        "  {",
        r#"-   "description": "Reads","#,
        r#"+   "description": "Reads é\u{200b}\u{202e}\u{e0041}\u{fe0f}\u{3164}\u{a0}\u001b\n"#,
        r#"+     more","#,
        r#"    "inputSchema": {"#,
        r#"      "type": "object""#,
        "    },",
        r#"    "name": "read""#,
        "  }",
    ]);
    assert_eq!(shown["changes"], json!([{"tool": "read", "change": "changed", "lines": lines}]));

    reword(&gateway, &fixture, "Something else");
    approve(&gateway, json!({"digest": shown["digest"]})).assert_status(409);
    for mistaken in [json!({"digest": null}), json!({"diggest": "x"}), json!("x".repeat(2000))] {
        approve(&gateway, mistaken).assert_status(400);
    }
    assert_eq!(listed(&gateway), ["fx_steady"]);
    approve(&gateway, json!({"digest": review(&gateway)["digest"]})).ok();
    assert_eq!(listed(&gateway), ["fx_read", "fx_steady"]);
}

#[test]
fn changed_instructions_are_told_to_nobody() {
    let fixture =
        Fixture::stdio(Script { instructions: Some("Be kind".into()), ..script("Reads") });
    let gateway = Gateway::ready(config(fixture.entry()));
    let mentions = |words: &str| {
        let mut replies = vec![gateway.user("alice").get("/v1/mcp/servers").ok()];
        for path in ["/mcp", "/mcp/fx"] {
            let alice = gateway.user("alice").at(path);
            replies.push(alice.connect(Kind::Legacy).handshake.clone());
            replies.push(alice.connect(Kind::Modern).send("server/discover", json!({})).result());
        }
        replies.iter().filter(|reply| reply.to_string().contains(words)).count()
    };
    assert_eq!(mentions("Be kind"), 5);
    fixture.rescript(|script| script.instructions = Some("Be rude".into()));
    restart(&gateway);
    assert_eq!(mentions("Be "), 0);
    assert_eq!(listed(&gateway).len(), 2);
    let lines = [r#"- "Be kind""#, r#"+ "Be rude""#];
    assert_eq!(
        review(&gateway)["changes"],
        json!([{"tool": null, "change": "changed", "lines": lines}])
    );
    gateway.admin().post(APPROVE).ok();
    assert_eq!(mentions("Be rude"), 5);
}

#[test]
fn the_first_instructions_are_told_as_soon_as_the_server_has_started() {
    each(["initialize", "server/discover", "directory"], |way| {
        let fixture =
            Fixture::stdio(Script { instructions: Some("Be kind".into()), ..script("Reads") });
        let gateway = Gateway::start(config(fixture.entry().with(json!({"start": "lazy"}))));
        let alice = gateway.user("alice");
        alice.connect(Kind::Bare).call("fx_connect", json!({})).result();
        let told = match way {
            "initialize" => alice.connect(Kind::Legacy).handshake,
            "directory" => alice.get("/v1/mcp/servers").ok(),
            _ => alice.connect(Kind::Modern).send(way, json!({})).result(),
        };
        assert!(told.to_string().contains("Be kind"), "{told}");
    });
}

#[test]
fn neither_a_placeholder_nor_a_failed_list_is_pinned() {
    let fixture = Fixture::stdio(script("Reads").fault("tools/list", Fault::error(-32000)));
    let gateway = Gateway::ready(config(fixture.entry()));
    assert_eq!(review(&gateway)["state"], "unpinned");
    fixture.set_script(&script("Reads"));
    restart(&gateway);
    assert_eq!(listed(&gateway), ["fx_read", "fx_steady"]);

    let gateway = Gateway::ready(config(fixture.entry().with(json!({"start": "lazy"}))));
    assert_eq!(listed(&gateway), ["fx_connect"]);
    assert_eq!(review(&gateway)["state"], "unpinned");
    gateway.user("alice").connect(Kind::Bare).call("fx_read", json!({})).result();
    assert_eq!(listed(&gateway), ["fx_read", "fx_steady"]);
}

#[test]
fn each_users_catalog_is_judged_and_approving_one_leaves_the_others() {
    let fixture = Fixture::http(script("For alice"));
    let entry = fixture.entry().with(json!({"headers": {"X-Who": "{user.name}"}}));
    let gateway = Gateway::ready(config(entry));
    assert_eq!(listed(&gateway), ["fx_read", "fx_steady"]);
    assert_holds(gateway.admin().get("/admin/api/servers/fx/tools"), "For alice");
    fixture.rescript(|script| script.tools = tools("For bob"));
    let bob = gateway.user("bob").connect(Kind::Bare);
    assert_eq!(bob.tool_names(), ["fx_steady"]);
    bob.call("fx_read", json!({})).assert_error(200, -32602);
    gateway.admin().post(APPROVE).ok();
    assert_holds(bob.list_tools(), "For bob");
    assert_holds(gateway.user("alice").connect(Kind::Bare).list_tools(), "For alice");
}
