//! Tests the order in which `search_tools` gives what it finds.

use crate::support::*;

fn searching(tools: &[(&str, &str)], more: Value) -> (Fixture, Gateway) {
    let described = |(name, text): &(&str, &str)| tool(name).with(json!({"description": text}));
    let tools = Some(tools.iter().map(described).collect());
    let fixture = Fixture::stdio(Script { tools, ..Script::default() });
    let config = json!({
        "mcpServers": {"fx": fixture.entry()},
        "groups": {"eng": {"toolSearch": true}},
        "users": [user("alice", "eng")],
    });
    (fixture, Gateway::ready(config.with(more)))
}

#[track_caller]
fn found(gateway: &Gateway, query: &str) -> Vec<String> {
    let client = gateway.user("alice").connect(Kind::Bare);
    let tools = client.call("search_tools", json!({"query": query})).structured()["tools"].take();
    tools.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_tool_is_found_by_other_words_for_the_same_thing() {
    let tools = [("create_directory", ""), ("delete_directory", ""), ("juggle", "")];
    let (_fixture, gateway) = searching(&tools, json!({}));
    assert_eq!(found(&gateway, "removing folders"), ["fx_delete_directory", "fx_create_directory"]);
    assert_eq!(found(&gateway, "make a folder"), ["fx_create_directory", "fx_delete_directory"]);
}

#[test]
fn the_word_itself_outranks_synonyms_however_rare_or_many() {
    let tools = [
        ("a", "erase purge discard"),
        ("b", "delete red apples"),
        ("c", "delete green pears"),
        ("d", "delete blue plums"),
    ];
    let (_fixture, gateway) = searching(&tools, json!({}));
    assert_eq!(found(&gateway, "delete"), ["fx_b", "fx_c", "fx_d", "fx_a"]);
}

#[test]
fn the_models_choice_outranks_a_shared_word_with_half_the_meaning() {
    let stub = Stub::new(|hit, reply| {
        let texts: Vec<String> = serde_json::from_value(hit.json()["input"].take()).unwrap();
        let embed = |(index, text): (usize, &String)| {
            let vector = match text {
                _ if text.contains("halfway") => [1, 1, 1, 1],
                _ if text.contains("unrelated") => [0, 1, 0, 0],
                _ => [1, 0, 0, 0],
            };
            json!({"index": index, "embedding": vector})
        };
        let data: Vec<Value> = texts.iter().enumerate().map(embed).collect();
        reply.json(200, &json!({"data": data}));
    });
    let provider = json!({"type": "openai", "baseUrl": stub.url(), "models": ["m"]});
    let models = json!({"providers": {"p": provider}, "toolSearchModel": "p/m"});
    let tools = [("juggle", "halfway"), ("knit", "unrelated"), ("toss", "")];
    let (_fixture, gateway) = searching(&tools, models);
    eventually("the model is used", || found(&gateway, "juggling") == ["fx_toss", "fx_juggle"]);
    eventually("a name comes first", || found(&gateway, "juggle") == ["fx_juggle", "fx_toss"]);
}
