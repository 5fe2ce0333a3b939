//! Tests that tools are listed with schemas that the client's era allows, and their results agree with
//! those.

use super::test_env::*;
use crate::support::*;

fn serving(tool: Value) -> TestEnv {
    let script = Script { tools: Some(vec![tool]), ..Script::default() };
    TestEnv::new(Fixture::scripted(Transport::Stdio, Era::Modern, script), json!({}))
}

fn listed(client: &Client, key: &str) -> Value {
    client.list_tools().result()["tools"][0][key].take()
}

fn passed(client: &Client, content: &Value) -> Value {
    let result = json!({"content": [], "structuredContent": content});
    client.call("fx_result", json!({"result": result})).structured()
}

#[test]
fn output_that_need_not_be_an_object_is_wrapped_for_legacy_clients_alone() {
    let schema = |root: &str| {
        let (whole, leaf) =
            (json!({"$ref": root}), json!({"$ref": format!("{root}/$defs/default")}));
        json!({
            "anyOf": [{"type": "array", "items": whole}, leaf, {"$ref": "#anchor"}],
            "$defs": {"default": {"not": whole}, "apart": {"$id": "urn:apart", "not": {"$ref": "#"}}},
            "default": {"$ref": "#"},
        })
    };
    let test_env = serving(tool("result").with(json!({"outputSchema": schema("#")})));
    let [legacy, modern] = STREAMING.map(|kind| test_env.client("alice", kind));
    let properties = json!({"result": schema("#/properties/result")});
    let wrapper = json!({"type": "object", "properties": properties, "required": ["result"]});
    assert_eq!(listed(&legacy, "outputSchema"), wrapper);
    assert_eq!(listed(&modern, "outputSchema"), schema("#"));
    for content in [json!([1]), json!({"a": 1})] {
        assert_eq!(passed(&legacy, &content), json!({"result": content}));
        assert_eq!(passed(&modern, &content), content);
    }
}

#[test]
fn without_a_schema_only_output_that_is_no_object_is_wrapped() {
    let test_env = serving(tool("result").with(json!({"outputSchema": null})));
    let client = test_env.client("alice", Kind::Legacy);
    assert!(!client.list_tools().body.contains("outputSchema"));
    assert_eq!(passed(&client, &json!(7)), json!({"result": 7}));
    assert_eq!(passed(&client, &json!({"a": 1})), json!({"a": 1}));
}

#[test]
fn every_tool_is_listed_as_taking_an_object() {
    let untyped = json!({"properties": {"a": {}}});
    let cases = [
        (json!({"name": "a"}), json!({})),
        (json!({"name": "a", "inputSchema": null}), json!({})),
        (json!({"name": "a", "inputSchema": untyped}), untyped),
    ];
    each(cases, |(tool, kept)| {
        let (test_env, expected) = (serving(tool), kept.with(json!({"type": "object"})));
        for kind in STREAMING {
            assert_eq!(listed(&test_env.client("alice", kind), "inputSchema"), expected);
        }
    });
}
