//! Tests the names of tools on `/mcp`, and where a call to each one goes.

use std::collections::BTreeMap;

use crate::support::*;

/// Servers that answer with their own name, and a gateway in front of them.
struct Team {
    gateway: Gateway,
    _fixtures: Vec<Fixture>,
}

impl Team {
    fn new(servers: &[(&str, &[&str])], more: Value) -> Self {
        let mut entries = json!({});
        let mut fixtures = Vec::new();
        for (name, tools) in servers {
            let fixture = Fixture::stdio(Script::default().labelled(name).listing(tools));
            entries[name] = fixture.entry();
            fixtures.push(fixture);
        }
        Self {
            gateway: Gateway::ready(json!({"mcpServers": entries}).with(more)),
            _fixtures: fixtures,
        }
    }

    /// Calls every listed tool, and gives where each name led.
    fn routes(&self) -> BTreeMap<String, String> {
        let client = self.gateway.client(Kind::Modern);
        let names = client.tool_names();
        assert!(names.is_sorted_by(|earlier, later| earlier < later), "{names:?}");
        names.into_iter().map(|name| (name.clone(), destination(&client, &name))).collect()
    }
}

/// Returns where a call goes, as `server/tool`.
#[track_caller]
fn destination(client: &Client, name: &str) -> String {
    let seen = client.call(name, json!({})).structured();
    format!("{}/{}", seen["label"].as_str().unwrap(), seen["tool"].as_str().unwrap())
}

fn assert_legal(name: &str, limit: usize) {
    let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    assert!(legal && (1..=limit).contains(&name.len()), "{name}");
}

#[test]
fn awkward_names_become_legal_distinct_and_stable_and_still_route() {
    let (long_a, long_b) = (format!("{}a", "x".repeat(80)), format!("{}b", "x".repeat(80)));
    let tools = ["read.file", "read file", "read_file", "a/b", "读", "写", &long_a, &long_b];
    each([64, 24], |limit| {
        let mut team =
            Team::new(&[("my files", &tools), ("v1.2", &["go"])], json!({"maxNameLength": limit}));
        let routes = team.routes();
        routes.keys().for_each(|name| assert_legal(name, limit));
        assert_eq!(routes.len(), tools.len() + 1);
        for tool in tools {
            assert!(
                routes.values().any(|to| *to == format!("my files/{tool}")),
                "{tool} in {routes:?}"
            );
        }
        assert_eq!(routes["v1_2_go"], "v1.2/go");

        team.gateway.relaunch(Signal::TERM);
        assert_eq!(team.routes(), routes);
    });
}

#[test]
fn in_a_clash_the_longer_server_name_keeps_the_plain_form() {
    let routes =
        Team::new(&[("git", &["hub_search"]), ("git_hub", &["search"])], json!({})).routes();
    assert_eq!(routes["git_hub_search"], "git_hub/search");
    assert!(routes.values().any(|to| to == "git/hub_search"), "{routes:?}");
}

#[test]
fn a_clash_with_a_forbidden_server_does_not_show() {
    let more = json!({"groups": {"eng": {"mcpServers": ["git"]}}, "users": [user("alice", "eng")]});
    let team = Team::new(&[("git", &["hub_search"]), ("git_hub", &["search"])], more);
    let alice = team.gateway.user("alice").connect(Kind::Bare);
    assert_eq!(alice.tool_names(), ["git_hub_search"]);
    assert_eq!(destination(&alice, "git_hub_search"), "git/hub_search");
}

#[test]
fn an_unlisted_name_goes_to_the_longest_matching_prefix() {
    let team = Team::new(&[("git", &["a"]), ("git_hub", &["b"])], json!({}));
    let client = team.gateway.client(Kind::Bare);
    assert_eq!(destination(&client, "git_whoami"), "git/whoami");
    assert_eq!(destination(&client, "git_hub_whoami"), "git_hub/whoami");
}

#[test]
fn an_unroutable_name_is_invalid_params() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    for kind in Kind::ALL {
        for name in ["echo", "other_echo", "fx", "fx_", "fxecho", "FX_echo"] {
            gateway.client(kind).call(name, json!({})).assert_error(200, -32602);
        }
    }
    for params in [json!({}), json!({"name": 7})] {
        gateway.client(Kind::Bare).send("tools/call", params).assert_error(200, -32602);
    }
    assert_eq!(fixture.received("tools/call"), []);
}

#[test]
fn without_a_prefix_names_are_unchanged_and_two_such_servers_stay_apart() {
    let plain = json!({"prefix": false});
    let more = json!({"mcpServers": {"one": plain, "three": plain}});
    let routes = Team::new(&[("one", &["only", "both"]), ("three", &["both"])], more).routes();
    assert_eq!((routes["only"].as_str(), routes["both"].as_str()), ("one/only", "three/both"));
    assert!(routes.values().any(|to| to == "one/both"), "{routes:?}");
}

#[test]
fn an_unfederated_server_is_only_on_its_own_route() {
    let more = json!({"mcpServers": {"aside": {"federate": false}}});
    let team = Team::new(&[("main", &["a"]), ("aside", &["b"])], more);
    assert_eq!(team.routes().into_keys().collect::<Vec<_>>(), ["main_a"]);
    team.gateway.client(Kind::Bare).call("aside_b", json!({})).assert_error(200, -32602);
    assert_eq!(
        destination(&team.gateway.admin().at("/mcp/aside").connect(Kind::Bare), "b"),
        "aside/b"
    );
}

#[test]
fn any_server_name_works_in_a_url_and_its_tools_keep_their_own_names_there() {
    let team = Team::new(&[("my docs/é 100%", &["read.file"])], json!({}));
    let encoded = "my%20docs%2F%C3%A9%20100%25";
    let client = team.gateway.admin().at(&format!("/mcp/{encoded}")).connect(Kind::Modern);
    assert_eq!(client.tool_names(), ["read.file"]);
    assert_eq!(destination(&client, "read.file"), "my docs/é 100%/read.file");
    assert_eq!(team.gateway.server(encoded)["name"], "my docs/é 100%");
    let listed = team.gateway.admin().get("/v1/mcp/servers").ok()["servers"][0]["url"].take();
    assert!(listed.as_str().unwrap().ends_with(&format!("/mcp/{encoded}")), "{listed}");
}
