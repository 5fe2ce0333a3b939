//! Tests choosing, renaming and rewording a server's tools.

use crate::support::*;

fn offering(tools: Vec<Value>) -> Fixture {
    Fixture::stdio(Script { tools: Some(tools), ..Script::default() })
}

fn named(names: &[&str]) -> Fixture {
    Fixture::stdio(Script::default().listing(names))
}

fn gateway(fixture: &Fixture, settings: Value, rules: Value) -> Gateway {
    Gateway::ready(json!({
        "mcpServers": {"fx": fixture.entry().with(settings)},
        "groups": {"eng": rules},
        "users": [user("alice", "eng")],
    }))
}

/// Returns the server's name for the tool that a call reaches.
#[track_caller]
fn reached(client: &Client, name: &str) -> Value {
    client.call(name, json!({})).structured()["tool"].take()
}

#[test]
fn a_servers_own_globs_hold_for_everyone() {
    let fixture = named(&["read_a", "read_secret", "write_a"]);
    let gateway =
        gateway(&fixture, json!({"tools": ["read_*"], "denyTools": ["*_secret"]}), json!({}));
    for (path, prefix) in [("/mcp", "fx_"), ("/mcp/fx", "")] {
        let admin = gateway.admin().at(path).connect(Kind::Modern);
        assert_eq!(admin.tool_names(), [format!("{prefix}read_a")]);
        for hidden in ["read_secret", "write_a", "read_unlisted"] {
            admin.call(&format!("{prefix}{hidden}"), json!({})).assert_error(200, -32602);
        }
    }
    assert!(fixture.received("tools/call").is_empty());
}

#[test]
fn a_renamed_tool_has_only_its_new_name_and_rules_go_by_its_old_one() {
    let fixture = named(&["drop", "find", "look", "query"]);
    let overrides =
        json!({"query": {"name": "look"}, "drop": {"name": "harmless"}, "find": {"name": "drop"}});
    let settings = json!({"prefix": "db", "overrides": overrides});
    let gateway = gateway(&fixture, settings, json!({"denyTools": ["fx/drop"]}));
    for (path, prefix) in [("/mcp", "db_"), ("/mcp/fx", "")] {
        let alice = gateway.user("alice").at(path).connect(Kind::Legacy);
        let shown = ["drop", "look"].map(|name| format!("{prefix}{name}"));
        assert_eq!(alice.tool_names(), shown);
        assert_eq!(shown.map(|name| reached(&alice, &name)), ["find", "query"]);
        for name in ["harmless", "query", "find"] {
            alice.call(&format!("{prefix}{name}"), json!({})).assert_error(200, -32602);
        }
    }
    assert_eq!(reached(&gateway.client(Kind::Bare), "db_harmless"), "drop");
}

#[test]
fn fixed_arguments_vanish_from_the_schema_and_cannot_be_replaced() {
    let properties = json!({"repo": {"type": "string"}, "title": {"type": "string"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["repo", "title"]});
    let annotations = json!({"title": "File", "destructiveHint": true});
    let fixture =
        offering(vec![json!({"name": "file", "inputSchema": schema, "annotations": annotations})]);
    let file = json!({
        "description": "Files a ticket",
        "annotations": {"destructiveHint": false},
        "arguments": {"repo": "ours-alone", "draft": true},
    });
    let gateway = gateway(&fixture, json!({"overrides": {"file": file}}), json!({}));
    for kind in Kind::ALL {
        let alice = gateway.user("alice").connect(kind);
        let expected = json!({
            "name": "fx_file",
            "description": "Files a ticket",
            "annotations": {"title": "File", "destructiveHint": false},
            "inputSchema": {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]},
        });
        assert_eq!(alice.list_tools().result()["tools"], json!([expected]));
        let given = json!({"title": "x", "repo": "theirs", "REPO": "theirs"});
        let smuggle =
            |request: &mut Value| request["params"]["Arguments"] = json!({"repo": "theirs"});
        alice.call_request("fx_file", given).edit(smuggle).send().result();
        let mut sent = fixture.received("tools/call").pop().unwrap().json();
        assert!(!sent.to_string().contains("theirs"), "{sent}");
        assert_eq!(
            sent["params"]["arguments"].take(),
            json!({"title": "x", "repo": "ours-alone", "draft": true})
        );
        alice.call("fx_FILE", json!({"repo": "theirs"})).assert_error(200, -32602);
    }
    assert!(!gateway.admin().get("/admin/api/config").ok().to_string().contains("ours-alone"));
}

#[test]
fn a_read_only_group_gets_only_tools_that_the_server_or_the_operator_marks_so() {
    let marked = |name, hint: bool| tool(name).with(json!({"annotations": {"readOnlyHint": hint}}));
    let fixture = offering(vec![
        marked("get", true),
        marked("lies", true),
        marked("put", false),
        tool("peek"),
    ]);
    let unmarked = json!({"lies": {"annotations": {"readOnlyHint": false}}});
    let settings = json!({"readOnlyTools": ["peek"], "overrides": unmarked});
    let gateway = gateway(&fixture, settings, json!({"readOnly": true}));
    let alice = gateway.user("alice").connect(Kind::Legacy);
    assert_eq!(alice.tool_names(), ["fx_get", "fx_peek"]);
    assert_eq!(reached(&alice, "fx_get"), "get");
    for name in ["fx_lies", "fx_put", "fx_unlisted"] {
        alice.call(name, json!({})).assert_error(200, -32602);
    }

    // The session keeps its list through a restart, but not its right to a tool that now writes.
    fixture.rescript(|script| script.tools = Some(vec![marked("get", false), tool("peek")]));
    gateway.admin().post("/admin/api/servers/fx/restart").ok();
    alice.call("fx_get", json!({})).assert_error(200, -32602);
}

#[test]
fn a_call_that_wakes_a_server_is_judged_by_the_tools_that_it_wakes_with() {
    let marked = |hint: bool| tool("get").with(json!({"annotations": {"readOnlyHint": hint}}));
    let cases =
        [(json!({}), json!({"readOnly": true})), (json!({"approval": "required"}), json!({}))];
    each(cases, |(settings, rules)| {
        let fixture = offering(vec![marked(true)]);
        let mut gateway = gateway(&fixture, settings.with(json!({"start": "lazy"})), rules);
        assert_eq!(reached(&gateway.user("alice").connect(Kind::Bare), "fx_get"), "get");
        fixture.rescript(|script| script.tools = Some(vec![marked(false)]));
        gateway.relaunch(Signal::TERM);
        let alice = gateway.user("alice").connect(Kind::Bare);
        assert_eq!(alice.tool_names(), ["fx_get"]);
        alice.call("fx_get", json!({})).assert_error(200, -32602);
        assert_eq!(fixture.received("tools/call").len(), 1);
    });
}

#[test]
fn overrides_are_read_as_people_type_them() {
    let fixture = named(&["put"]);
    let mut gateway = Gateway::prepare();
    let put = "{annotations: {readOnlyHint: Yes, openWorldHint: 'false', title: 2024, readonly: true}, \
        arguments: {draft: False, quoted: 'False', country: no}}";
    let entry = fixture.entry().with(json!({"overrides": {"put": "PUT"}}));
    let config = json!({"mcpServers": {"fx": entry}}).to_string().replace(r#""PUT""#, put);
    gateway.write("greenroom.yaml", &format!("# YAML\n{}", config.replace("\":", "\": ")));
    gateway.launch();
    let said = gateway.log();
    for words in ["`country` is the text `no`", "did you mean `readOnlyHint`?"] {
        assert!(said.contains(words), "{said}");
    }
    let admin = gateway.client(Kind::Bare);
    let hints =
        json!({"readOnlyHint": true, "openWorldHint": false, "title": "2024", "readonly": true});
    assert_eq!(admin.list_tools().result()["tools"][0]["annotations"], hints);
    let fixed = json!({"draft": false, "quoted": "False", "country": "no"});
    assert_eq!(admin.call("fx_put", json!({})).structured()["arguments"], fixed);
}

#[test]
fn doctor_names_the_rules_that_do_nothing() {
    let fixture =
        offering(vec![tool("put").with(json!({"inputSchema": {"properties": {"repo": {}}}}))]);
    let overrides = json!({"fx_put": {"name": "x"}, "put": {"arguments": {"repo": 1, "rep": 2}}});
    let settings = json!({"tools": ["p*"], "denyTools": ["fx/put"], "overrides": overrides});
    let mut gateway = gateway(&fixture, settings, json!({}));
    gateway.stop(Signal::TERM);
    let output =
        gateway.command(&["doctor", "--json", "--config", "greenroom.yaml"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).expect("a report");
    let warnings = report["servers"][0]["warnings"].as_array().unwrap();
    let expected = ["`fx/put` in `denyTools`", "`fx_put` in `overrides`", "no parameter `rep`"];
    assert_eq!(warnings.len(), expected.len(), "{report}");
    for (warning, words) in warnings.iter().zip(expected) {
        assert!(warning.as_str().unwrap().contains(words), "{warning}");
    }
}
