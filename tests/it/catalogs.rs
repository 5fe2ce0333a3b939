//! Tests gathering the servers' tools into one list. A server's fault costs only its own tools.

use crate::support::*;

fn listing(names: &[&str]) -> Fixture {
    Fixture::stdio(Script::default().listing(names))
}

#[test]
fn every_page_is_followed_and_the_list_is_sorted() {
    each(SERVER_KINDS, |(transport, era)| {
        let script =
            Script { page_size: Some(2), ..Script::default() }.listing(&["e", "c", "a", "d", "b"]);
        let fixture = Fixture::scripted(transport, era, script);
        let gateway = Gateway::serving(&fixture);
        let list = gateway.client(Kind::Bare).list_tools();
        assert_eq!(list.names("tools"), ["fx_a", "fx_b", "fx_c", "fx_d", "fx_e"]);
        assert_eq!(list.result().get("nextCursor"), None);
        assert_eq!(gateway.server("fx")["tools"], 5);
    });
}

#[test]
fn paging_stops_at_a_cursor_that_repeats() {
    let script = Script { page_size: Some(2), ..Script::default() }.quirk(Quirk::RepeatsCursor);
    let fixture = Fixture::stdio(script.listing(&["a", "b", "c", "d"]));
    let gateway = Gateway::serving(&fixture);
    assert_eq!(gateway.client(Kind::Bare).tool_names(), ["fx_a", "fx_b", "fx_c", "fx_d"]);
    assert_eq!(fixture.received("tools/list").len(), 2);
}

#[test]
fn a_tool_keeps_everything_but_its_name() {
    let described = tool("search").with(json!({
        "title": "Search",
        "description": "Finds \"things\"",
        "inputSchema": {"properties": {"name": {"type": "string"}}},
        "outputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": true},
        "_meta": {"example.com/owner": "docs"},
        "novel": [1, null],
    }));
    let fixture =
        Fixture::stdio(Script { tools: Some(vec![described.clone()]), ..Script::default() });
    let gateway = Gateway::serving(&fixture);
    for kind in Kind::ALL {
        let listed = gateway.client(kind).list_tools().result()["tools"].take();
        assert_eq!(listed, json!([described.clone().with(json!({"name": "fx_search"}))]));
    }
}

#[test]
fn a_nameless_or_repeated_entry_does_not_spoil_the_list() {
    let tools = vec![tool("a"), json!({"description": "no name"}), json!(7), tool("a"), tool("b")];
    let fixture = Fixture::stdio(Script { tools: Some(tools), ..Script::default() });
    assert_eq!(Gateway::serving(&fixture).client(Kind::Bare).tool_names(), ["fx_a", "fx_b"]);
}

#[test]
fn a_dead_slow_or_broken_server_costs_only_its_own_tools() {
    let failing = |fault| Script::default().fault("tools/list", fault);
    let broken = [
        Fixture::stdio(Script { start_gate: Some("never".into()), ..Script::default() }),
        Fixture::stdio(Script { die_at_start: Some("no licence".into()), ..Script::default() }),
        Fixture::stdio(failing(Fault::Hang)),
        Fixture::stdio(failing(Fault::Crash)),
        Fixture::stdio(failing(Fault::error(-32603))),
        Fixture::stdio(failing(Fault::raw(r#"{"jsonrpc":"2.0","id":$ID,"result":{"tools":7}}"#))),
        Fixture::http(failing(Fault::Endless)),
        Fixture::http(failing(Fault::status(500))),
        Fixture::http(failing(Fault::raw("garbage"))),
    ];
    let healthy = listing(&["one", "two"]);
    let mut servers =
        json!({"healthy": healthy.entry().with(json!({"timeouts": {"list": "60s"}}))});
    for (number, fixture) in broken.iter().enumerate() {
        servers[format!("broken{number}")] = fixture.entry();
    }
    let gateway = Gateway::start(json!({"timeouts": {"list": "1s"}, "mcpServers": servers}));
    gateway.wait_for_state("healthy", "ready");
    for kind in Kind::ALL {
        assert_eq!(gateway.client(kind).tool_names(), ["healthy_one", "healthy_two"]);
    }
}

#[test]
fn more_silent_servers_than_the_collector_has_slots_starve_no_other() {
    let silent = Fixture::scripted(
        Transport::Http,
        Era::Modern,
        Script::default().fault("tools/list", Fault::Hang),
    );
    let healthy = listing(&["one"]);
    let mut servers = json!({"z": healthy.entry()});
    for number in 0..20 {
        servers[format!("silent{number}")] = silent.entry();
    }
    let gateway = Gateway::start(json!({"timeouts": {"list": "5m"}, "mcpServers": servers}));
    silent.wait_for(20, "tools/list");
    gateway.wait_for_state("z", "ready");
    assert_eq!(gateway.admin().at("/mcp/z").connect(Kind::Bare).tool_names(), ["one"]);
}

#[test]
fn a_list_and_a_call_wait_for_a_server_on_its_first_start() {
    let fixture = Fixture::stdio(Script { start_gate: Some("go".into()), ..Script::default() });
    let gateway = Gateway::start(json!({"mcpServers": {"fx": fixture.entry()}}));
    let client = gateway.client(Kind::Bare);
    let mut list = client.request("tools/list", json!({})).start();
    let mut call = client.call_request("fx_echo", json!({"text": "waited"})).start();
    eventually("both have been charged", || {
        gateway.usage()["users"]["admin"]["requestsToday"] == 2
    });
    fixture.open_gate("go");
    assert!(list.finish().names("tools").contains(&"fx_echo".into()));
    assert_eq!(call.finish().text(), "waited");
}

#[test]
fn a_failed_list_is_retried_and_calls_route_by_prefix_meanwhile() {
    let fixture = Fixture::stdio(Script::default().fault("tools/list", Fault::error(-32603)));
    let gateway = Gateway::serving(&fixture);
    assert!(gateway.server("fx")["lastError"].is_string());
    gateway.client(Kind::Bare).assert_echoes("fx_echo");

    fixture.set_script(&Script::default().listing(&["one"]));
    gateway.wait_for_server("fx", |server| server["tools"] == 1);
    assert_eq!(gateway.client(Kind::Bare).tool_names(), ["fx_one"]);
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn an_announced_change_is_picked_up() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::scripted(transport, era, Script::default().listing(&["old"]));
        let gateway = Gateway::serving(&fixture);
        fixture.set_script(&Script::default().listing(&["new"]));
        fixture.announce_tools();
        eventually("the list changes", || gateway.client(Kind::Bare).tool_names() == ["fx_new"]);
    });
}

#[test]
fn a_burst_of_announcements_is_coalesced() {
    let fixture = Fixture::stdio(Script::default().quirk(Quirk::AnnouncesAtStart));
    let gateway = Gateway::serving(&fixture);
    // Once a later change shows, the twenty announcements before it have all been dealt with.
    fixture.rescript(|script| script.tools = Some(vec![tool("new")]));
    fixture.announce_tools();
    eventually("the list changes", || gateway.client(Kind::Bare).tool_names() == ["fx_new"]);
    let lists = fixture.received("tools/list").len();
    assert!(lists <= 6, "{lists} lists");
}
