//! Tests that `?servers=a,b` gives a client fewer servers, and never more.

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
fn the_sse_endpoint_keeps_the_choice_even_by_way_of_another_node() {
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

#[test]
fn prompts_resources_and_instructions_are_narrowed_too() {
    let [a, b] = ["a", "b"].map(|name| {
        let resources = Some(vec![json!({"uri": format!("{name}://notes"), "name": name})]);
        let instructions = Some(format!("Ask {name} first"));
        Fixture::stdio(Script { resources, instructions, ..Script::default() })
    });
    let gateway = Gateway::ready(json!({"mcpServers": {"a": a.entry(), "b": b.entry()}}));
    let narrowed = gateway.admin().at("/mcp?servers=a");
    let (legacy, modern) = (narrowed.connect(Kind::Legacy), narrowed.connect(Kind::Modern));
    for greeting in [&legacy.handshake, &modern.send("server/discover", json!({})).result()] {
        assert_eq!(greeting["instructions"], "## a\n\nAsk a first");
    }
    for client in [legacy, modern] {
        assert_eq!(client.send("prompts/list", json!({})).names("prompts"), ["a_greet"]);
        assert_eq!(client.send("resources/list", json!({})).names("resources"), ["a"]);
        let templates = client.send("resources/templates/list", json!({}));
        assert_eq!(templates.names("resourceTemplates").len(), 1);
        for (name, is_there) in [("a", true), ("b", false)] {
            let prompt = json!({"name": format!("{name}_greet"), "arguments": {"who": "bob"}});
            assert_eq!(client.send("prompts/get", prompt).has_result(), is_there);
            let resource = json!({"uri": format!("{name}://notes")});
            assert_eq!(client.send("resources/read", resource).has_result(), is_there);
        }
    }
}

#[test]
fn a_stream_hears_nothing_of_the_other_servers_from_any_node_or_a_reload() {
    let [a, b] = [(); 2].map(|()| Fixture::stdio(Script::default()));
    let config = json!({"mcpServers": {"a": a.entry(), "b": b.entry()}});
    let nodes = Nodes::start(2, config.clone());
    nodes.iter().for_each(Gateway::wait_until_ready);
    let listen = |path, kind| nodes[0].user("alice").at(path).connect(kind).listen(&[]);
    let narrowed = [Kind::Legacy, Kind::Modern].map(|kind| listen("/mcp?servers=a", kind));
    let mut whole = listen("/mcp", Kind::Modern);
    let announce = |tool, list| {
        nodes[1].client(Kind::Bare).call(tool, json!({"list": list})).result();
    };

    b.rescript(|script| script.tools = Some(vec![tool("announce")]));
    announce("b_announce", "tools");
    whole.until("notifications/tools/list_changed");
    let fewer = config.with(json!({"mcpServers": {"b": {"tools": []}}}));
    nodes[0].write_config(&Nodes::config(&nodes.redis, fewer));
    nodes[0].admin().post("/admin/api/reload").ok();
    a.rescript(|script| script.prompts = Some(Vec::new()));
    announce("a_announce", "prompts");
    for mut stream in narrowed {
        assert_eq!(stream.next_message().unwrap()["method"], "notifications/prompts/list_changed");
    }
}
