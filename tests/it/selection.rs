//! `?servers=a,b` gives a client fewer servers, and never more.

use crate::support::*;

fn config(fixture: &Fixture) -> Value {
    let entry = fixture.entry();
    json!({
        "mcpServers": {"a": entry, "b c": entry, "hidden": entry},
        "groups": {"all": {"mcpServers": ["a", "b c"]}},
        "users": [user("alice", "all")],
    })
}

#[test]
fn only_the_servers_that_are_named_and_allowed_are_there() {
    let fixture = Fixture::stdio(Script::default().listing(&["t"]));
    let gateway = Gateway::ready(config(&fixture));
    let alice = gateway.user("alice");
    for (query, expected) in [
        ("other=1", &["a", "b c"][..]),
        ("servers=a", &["a"]),
        ("servers=b%20c,hidden,unknown", &["b c"]),
        ("servers=b%20c&servers=a,a", &["a", "b c"]),
        ("servers=a%2Cb+c", &["a", "b c"]),
        ("servers=hidden", &[]),
        ("servers=", &[]),
    ] {
        let listed = alice.get(&format!("/v1/mcp/servers?{query}")).ok()["servers"].take();
        let names: Vec<_> = listed.as_array().unwrap().iter().map(|it| &it["name"]).collect();
        assert_eq!(names, expected, "{query}");
        for kind in Kind::ALL {
            let client = alice.clone().at(&format!("/mcp?{query}")).connect(kind);
            assert_eq!(client.tool_names().len(), expected.len(), "{query}");
            assert_eq!(client.call("a_t", json!({})).has_result(), expected.contains(&"a"));
            client.call("hidden_t", json!({})).assert_error(200, -32602);
        }
    }
}

#[test]
fn the_sse_entrance_keeps_the_choice_even_by_way_of_another_node() {
    let fixture = Fixture::stdio(Script::default().listing(&["t"]));
    let nodes = Nodes::ready(config(&fixture));
    let mut events = nodes[0].user("alice").http("GET", "/sse?servers=a").start();
    let endpoint = events.next_event().unwrap().data;
    for node in &nodes[..2] {
        let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string();
        let post = node.user("alice").http("POST", &endpoint).body(list);
        eventually("the nodes have met", || (post.send().status == 202).then_some(()));
        let reply = std::iter::from_fn(|| events.next_message()).find(|it| it["id"] == 1).unwrap();
        let tools = reply["result"]["tools"].as_array().unwrap();
        assert_eq!(tools.iter().map(|it| &it["name"]).collect::<Vec<_>>(), ["a_t"]);
    }
}
