//! Tests that a legacy session's tools change only when it is told so, which keeps a model's prompt cache.

use super::*;

/// Checks that no change was announced, which is possible because announcements arrive in order. So if one
/// about prompts is next, none about tools was sent.
#[track_caller]
fn assert_not_notified(client: &Client, stream: &mut Exchange) {
    client.call("fx_announce", json!({"list": "prompts"})).result();
    assert_eq!(stream.next_message().unwrap()["method"], "notifications/prompts/list_changed");
}

fn changed_and_noisy() -> Script {
    offering(&["announce", "new"]).quirk(Quirk::AnnouncesAtStart)
}

#[test]
fn a_session_keeps_its_bytes_when_the_server_comes_back_with_other_tools() {
    each(["crash", "restart"], |event| {
        let fixture = Fixture::stdio(offering(&["announce", "old"]));
        let gateway = Gateway::serving(&fixture);
        let session = gateway.client(Kind::Legacy);
        let (bytes, mut stream) = (session.list_tools().body, session.listen(&[]));

        fixture.set_script(&changed_and_noisy());
        match event {
            "crash" => session.call("fx_crash", json!({})).error(),
            _ => order(&gateway, event).send().ok(),
        };
        gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["restarts"] == 1);
        assert_eq!(session.list_tools().body, bytes);
        for kind in Kind::ALL {
            assert_eq!(gateway.client(kind).tool_names(), ["fx_announce", "fx_new"]);
        }
        assert_not_notified(&session, &mut stream);
    });
}

#[test]
fn a_session_keeps_its_bytes_when_the_live_server_differs_from_the_cache() {
    let fixture = Fixture::stdio(offering(&["announce", "old"]));
    let mut gateway = Gateway::serving(&fixture);
    fixture.set_script(&gated(changed_and_noisy()));
    gateway.relaunch(Signal::TERM);
    let session = gateway.client(Kind::Legacy);
    let (cached, mut stream) = (session.list_tools(), session.listen(&[]));
    assert_eq!(cached.names("tools"), ["fx_announce", "fx_old"]);

    fixture.open_gate("go");
    gateway.wait_for_state("fx", "ready");
    assert_eq!(session.list_tools().body, cached.body);
    assert_eq!(gateway.client(Kind::Legacy).tool_names(), ["fx_announce", "fx_new"]);
    assert_not_notified(&session, &mut stream);
}

/// Returns a session that was shown `old`, on a server that has since restarted with `new`.
fn stale_session(fixture: &Fixture, gateway: &Gateway, caller: Caller) -> Client {
    let session = caller.connect(Kind::Legacy);
    let shown = session.tool_names();
    assert!(shown.contains(&"fx_old".into()), "{shown:?}");
    fixture.set_script(&offering(&["announce", "new"]));
    order(gateway, "restart").send().ok();
    assert_eq!(session.tool_names(), shown);
    session
}

#[test]
fn a_change_that_the_server_announces_reaches_open_sessions() {
    each(["new", "newer"], |announced| {
        let fixture = Fixture::stdio(offering(&["announce", "old"]));
        let gateway = Gateway::serving(&fixture);
        let session = stale_session(&fixture, &gateway, gateway.admin());
        let mut stream = session.listen(&[]);
        fixture.set_script(&offering(&["announce", announced]));
        // In a server's first moments, an announcement that changes nothing counts as part of its start.
        eventually("the session sees the change", || {
            session.call("fx_announce", json!({})).result();
            session.tool_names() == ["fx_announce".into(), format!("fx_{announced}")]
        });
        stream.until(TOOLS_CHANGED);
    });
}

#[test]
fn a_change_that_the_operator_makes_reaches_open_sessions() {
    let other = Fixture::stdio(offering(&["c"]));
    let cases = [
        (json!({"fx": {"env": {"EDITION": "2"}}}), vec!["fx_a", "fx_new"]),
        (json!({"fx": {"disabledTools": ["b"]}}), vec!["fx_a"]),
        (json!({"fx": {"prefix": false}}), vec!["a", "b"]),
        (json!({"fx": {"disabled": true}}), vec![]),
        (json!({"other": other.entry()}), vec!["fx_a", "fx_b", "other_c"]),
    ];
    each(cases, |(change, expected)| {
        let fixture = Fixture::stdio(offering(&["a", "b"]));
        let gateway = Gateway::serving(&fixture);
        let session = gateway.client(Kind::Legacy);
        assert_eq!(session.tool_names(), ["fx_a", "fx_b"]);
        let mut stream = session.listen(&[]);

        fixture.set_script(&offering(&["a", "new"]));
        reload(&gateway, &only(fixture.entry()).with(json!({"mcpServers": change})));
        // As a client does, it lists again each time that it is told to.
        stream.until(TOOLS_CHANGED);
        while session.tool_names() != expected {
            stream.until(TOOLS_CHANGED);
        }
    });
}

#[test]
fn a_session_whose_pin_is_gone_gets_the_current_catalog() {
    let fixture = Fixture::stdio(offering(&["old"]));
    let mut gateway = Gateway::serving(&fixture);
    let session = stale_session(&fixture, &gateway, gateway.admin());
    gateway.relaunch(Signal::TERM);
    assert_eq!(session.tool_names(), ["fx_announce", "fx_new"]);
}

#[test]
fn with_refresh_zero_every_list_is_the_servers_own() {
    let fixture = Fixture::stdio(offering(&["first"]));
    let gateway = Gateway::ready(only(fixture.entry().with(json!({"refresh": "0s"}))));
    let session = gateway.client(Kind::Legacy);
    assert_eq!(session.tool_names(), ["fx_first"]);
    fixture.set_script(&offering(&["second"]));
    assert_eq!(session.tool_names(), ["fx_second"]);
    fixture.set_script(&offering(&["third"]));
    order(&gateway, "restart").send().ok();
    assert_eq!(session.tool_names(), ["fx_third"]);
}

#[test]
fn access_is_judged_by_the_current_config_whatever_a_session_was_shown() {
    each([json!({"denyTools": ["fx/announce"]}), json!({"mcpServers": []})], |rule| {
        let fixture = Fixture::stdio(offering(&["announce", "old"]));
        let gateway = Gateway::for_two_users(fixture.entry());
        let session = stale_session(&fixture, &gateway, gateway.user("alice"));
        let mut stream = session.listen(&[]);
        reload(
            &gateway,
            &for_users(fixture.entry(), &["alice"]).with(json!({"groups": {"all": rule}})),
        );
        assert!(!session.tool_names().contains(&"fx_announce".into()));
        session.call("fx_announce", json!({})).assert_error(200, -32602);
        stream.until(TOOLS_CHANGED);
    });
}

#[test]
fn read_only_tools_get_their_hint_from_the_cache_too() {
    let titled = tool("read").with(json!({"annotations": {"title": "Read"}}));
    let tools = Some(vec![titled, tool("write")]);
    let fixture = Fixture::stdio(Script { tools, ..Script::default() });
    let mut gateway = Gateway::serving(&fixture);
    gateway.stop(Signal::TERM);
    gateway.write_config(&only(lazy(&fixture).with(json!({"readOnlyTools": ["read"]}))));
    gateway.launch();

    for state in ["idle", "ready"] {
        for path in ["/mcp", "/mcp/fx"] {
            let listed = gateway.admin().at(path).connect(Kind::Legacy).list_tools().result();
            let hints = [0, 1].map(|index| listed["tools"][index]["annotations"].clone());
            assert_eq!(hints, [json!({"title": "Read", "readOnlyHint": true}), Value::Null]);
        }
        assert_eq!(gateway.server("fx")["state"], state);
        order(&gateway, "start").send().ok();
    }
}

#[test]
fn the_operators_change_is_judged_by_what_the_session_was_shown() {
    let cases = [
        (json!({"disabledTools": ["old"]}), vec!["fx_announce"]),
        (json!({"env": {"TOKEN": "rotated"}}), vec!["fx_announce", "fx_new"]),
    ];
    each(cases, |(change, expected)| {
        let fixture = Fixture::stdio(offering(&["announce", "old"]));
        let gateway = Gateway::serving(&fixture);
        let session = stale_session(&fixture, &gateway, gateway.admin());
        let mut stream = session.listen(&[]);
        reload(&gateway, &only(fixture.entry().with(change)));
        stream.until(TOOLS_CHANGED);
        assert_eq!(session.tool_names(), expected);
    });
}

#[test]
fn a_name_calls_the_tool_that_the_session_was_shown_under_it() {
    let fixture = Fixture::stdio(offering(&["x.y"]));
    let gateway = Gateway::serving(&fixture);
    let session = gateway.client(Kind::Legacy);
    assert_eq!(session.tool_names(), ["fx_x_y"]);
    fixture.set_script(&offering(&["x.y", "x_y"]));
    order(&gateway, "restart").send().ok();
    session.call("fx_x_y", json!({})).result();
    assert_eq!(fixture.received("tools/call")[0].json()["params"]["name"], "x.y");
}
