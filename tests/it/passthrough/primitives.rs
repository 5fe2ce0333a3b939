//! Tests prompts, completion, extensions, and the fields that the gateway has no reason to know.

use super::TOPOLOGY;
use super::test_env::*;
use crate::support::*;

#[test]
fn prompts_are_listed_and_fetched() {
    across(&Kind::ALL, Script::default(), |test_env, kind| {
        for (path, prefix) in ROUTES {
            let client = test_env.gateway.user("alice").at(path).connect(kind);
            let name = format!("{prefix}greet");
            assert_eq!(client.send("prompts/list", json!({})).names("prompts"), [name.as_str()]);
            let prompt =
                client.send("prompts/get", json!({"name": name, "arguments": {"who": "é"}}));
            assert_eq!(prompt.result()["messages"][0]["content"]["text"], "greet é");
            client.send("prompts/get", json!({"name": "absent"})).assert_error(200, -32602);
        }
    });
}

#[test]
fn every_kind_of_entry_keeps_its_icons_annotations_and_unknown_fields() {
    let extra_fields = json!({
        "title": "A title",
        "icons": [{"src": "data:image/png;base64,AA==", "sizes": ["48x48"]}],
        "annotations": {"audience": ["user"], "readOnlyHint": true},
        "_meta": {"ui": {"resourceUri": "ui://app"}},
        "novel": [1, {"deep": null}],
    });
    let entries = |own: Value| Some(vec![own.with(extra_fields.clone())]);
    let script = Script {
        tools: entries(tool("one").with(json!({"outputSchema": {"type": "object"}}))),
        prompts: entries(json!({"name": "one"})),
        resources: entries(json!({"name": "one", "uri": "a://one"})),
        templates: entries(json!({"name": "one", "uriTemplate": "a://{one}"})),
        ..Script::default()
    };
    across(&Kind::ALL, script.clone(), |test_env, kind| {
        for (path, prefix) in ROUTES {
            let client = test_env.gateway.user("alice").at(path).connect(kind);
            for (method, key, prefix, written) in [
                ("tools/list", "tools", prefix, &script.tools),
                ("prompts/list", "prompts", prefix, &script.prompts),
                ("resources/list", "resources", "", &script.resources),
                ("resources/templates/list", "resourceTemplates", "", &script.templates),
            ] {
                let mut expected = json!(written);
                expected[0]["name"] = json!(format!("{prefix}one"));
                assert_eq!(client.send(method, json!({})).result()[key], expected);
            }
        }
    });
}

#[test]
fn structured_content_and_meta_pass_both_ways() {
    across(&Kind::ALL, Script::default(), |test_env, kind| {
        let result = json!({
            "content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}],
            "structuredContent": {"rows": [1, 2]},
            "_meta": {"example.com/cost": 3},
        });
        let call =
            test_env.client("alice", kind).call_request("fx_result", json!({"result": result}));
        let call = call.edit(|message| message["params"]["novel"] = json!([true]));
        let seen = with_meta(call, json!({"example.com/tenant": "t1"})).send().result();
        assert_eq!(seen.clone().with(result), seen);
        let arrived = test_env.fixture.received("tools/call").pop().unwrap().json();
        assert_eq!(arrived["params"]["_meta"]["example.com/tenant"], "t1");
        assert_eq!(arrived["params"]["novel"], json!([true]));
    });
}

#[test]
fn completion_goes_to_the_server_that_has_the_prompt_or_template() {
    each(ERAS, |era| {
        let [one, two] = ["one", "two"].map(|label| {
            let own = json!({"name": label, "uriTemplate": format!("{label}://{{id}}")});
            let common = json!({"name": "common", "uriTemplate": "common://{id}"});
            let script = Script { templates: Some(vec![own, common]), ..Script::default() };
            Fixture::scripted(Transport::Stdio, era, script.labelled(label))
        });
        let gateway =
            TOPOLOGY.ready(json!({"mcpServers": {"one": one.entry(), "two": two.entry()}}));
        for kind in Kind::ALL {
            for (key, kind_of_ref, offered, own) in [
                ("name", "ref/prompt", "two_greet", "greet"),
                ("uri", "ref/resource", "two://{id}", "two://{id}"),
                ("uri", "ref/resource", "greenroom://two/common://{id}", "common://{id}"),
            ] {
                let reference = |name| json!({"type": kind_of_ref, key: name});
                let params =
                    json!({"ref": reference(offered), "argument": {"name": "id", "value": "a"}});
                let result = gateway.client(kind).send("completion/complete", params).result();
                assert_eq!(result["completion"]["values"], json!(["a-completedtwo"]));
                let arrived = two.received("completion/complete").pop().unwrap().json();
                assert_eq!(arrived["params"]["ref"], reference(own));
            }
        }
        assert_eq!(one.received("completion/complete"), []);
    });
}

#[test]
fn an_unknown_method_goes_to_the_server_on_its_own_route_alone() {
    across(&Kind::ALL, Script::default(), |test_env, kind| {
        let single = test_env.gateway.user("alice").at("/mcp/fx").connect(kind);
        let echoed = single.send("fixture/echo", json!({"any": [1]})).result();
        assert_eq!(echoed["params"]["any"], json!([1]));
        let merged = test_env.client("alice", kind).send("fixture/echo", json!({}));
        assert_eq!(merged.error()["code"], -32601);
    });
}

#[test]
fn an_unknown_notification_passes_in_either_direction() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let params = json!({"any": [1]});
    for kind in STREAMING {
        let arguments = json!({"method": "notifications/novel", "params": params});
        let reply = test_env.client("alice", kind).call("fx_notify", arguments);
        assert_eq!(json!(reply.notifications("notifications/novel")), json!([params]));
    }
    let single = test_env.gateway.user("alice").at("/mcp/fx").connect(Kind::Legacy);
    single.notify("notifications/novel", params.clone()).assert_status(202);
    assert_eq!(test_env.fixture.wait_for(1, "notifications/novel")[0].json()["params"], params);
}

#[test]
fn a_servers_instructions_and_extensions_reach_its_clients() {
    let extensions = json!({"example.com/apps": {"level": 2}});
    let script = Script {
        capabilities: Some(json!({"tools": {}, "extensions": extensions})),
        instructions: Some("Read first.".into()),
        ..Script::default()
    };
    across(&STREAMING, script, |test_env, kind| {
        for (path, _) in ROUTES {
            let said = introduction(&test_env.gateway.user("alice").at(path).connect(kind));
            let declared = &said["capabilities"]["extensions"]["example.com/apps"];
            assert_eq!(*declared, extensions["example.com/apps"], "{path}: {said}");
            assert!(said["instructions"].as_str().unwrap().contains("Read first."), "{said}");
        }
    });
}

#[test]
fn a_modern_server_is_told_the_callers_own_capabilities() {
    let test_env = TestEnv::on_a_pipe(Era::Modern);
    let declared = json!({"sampling": {"tools": {}}, "extensions": {"example.com/apps": {"a": 1}}});
    for kind in STREAMING {
        let client = test_env.gateway.user("alice").capabilities(declared.clone()).connect(kind);
        assert_eq!(
            client.call("fx_whoami", json!({})).structured()["clientCapabilities"],
            declared
        );
    }
}
