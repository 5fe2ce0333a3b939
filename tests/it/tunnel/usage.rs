//! Tests what `attach` takes on its command line.

use super::config;
use crate::support::*;

#[test]
fn with_nothing_to_attach_it_says_what_to_give() {
    let gateway = Gateway::start(config(json!({})));
    gateway.attach("alice", &["--name", "fx"]).assert_exits(2, "there is no server to attach");
}

#[test]
fn a_command_that_cannot_be_run_ends_it_with_the_cause() {
    let gateway = Gateway::start(config(json!({})));
    let mut attach = gateway.attach("alice", &["--name", "fx", "--", "no-such-program"]);
    attach.assert_exits(1, "no-such-program");
    gateway.wait_for_state("fx", "detached");
}

#[test]
fn a_command_gets_its_arguments_as_typed_and_the_shells_variables_but_not_the_key() {
    let gateway = Gateway::start(config(json!({})));
    let script = r#"echo "got $0, $COLOUR and [$GREENROOM_KEY]" >&2; cat >/dev/null"#;
    let args = ["--name", "fx", "--", "sh", "-c", script, "${UNSET}"];
    let attach = Attach::spawn(gateway.attach_command("alice", &args).env("COLOUR", "green"));
    attach.wait_for_log("got ${UNSET}, green and []");
}

#[test]
fn an_upstream_of_any_kind_is_found_by_trying_and_gets_its_headers() {
    each(REMOTE_KINDS, |(transport, era)| {
        let (gateway, fixture) = (Gateway::start(config(json!({}))), Fixture::new(transport, era));
        let args = ["--name", "fx", "--upstream", &fixture.url, "--header", "X-Token: a: b"];
        let _attach = gateway.attach("alice", &args);
        gateway.wait_for_state("fx", "ready");
        gateway.client(Kind::Legacy).assert_echoes("fx_echo");
        for request in fixture.traffic() {
            assert_eq!(request.header("x-token"), Some("a: b"));
            assert!(!format!("{request:?}").contains(&key_of("alice")));
        }
    });
}

#[test]
fn a_configs_servers_share_one_socket_and_one_that_is_refused_or_broken_costs_only_itself() {
    let slots = json!({"mcpServers": {"web": slot("alice"), "broken": slot("alice")}});
    let gateway = Gateway::start(config(json!({})).with(slots));
    let (piped, web) = (Fixture::stdio(Script::default()), Fixture::http(Script::default()));
    let servers = json!({
        "fx": piped.entry(),
        "web": web.entry(),
        "broken": {"command": "no-such-program"},
        "slotless": piped.entry(),
    });
    gateway.write("far.json", &json!({"mcpServers": servers}).to_string());
    let proxy = Proxy::open();
    let url = gateway.url().replace("127.0.0.1", "localhost");
    let mut command = gateway.attach_command("alice", &["--url", &url, "--config", "far.json"]);
    let attach = Attach::spawn(command.env("HTTP_PROXY", proxy.url()).env("NO_PROXY", "127.0.0.1"));
    attach.wait_for_log("has no slot \"slotless\"");
    let error = gateway.wait_for_state("broken", "failed")["lastError"].to_string();
    assert!(error.contains("no-such-program"), "{error}");
    for name in ["fx", "web"] {
        gateway.wait_for_state(name, "ready");
        gateway.client(Kind::Modern).assert_echoes(&format!("{name}_echo"));
    }
    assert_eq!((proxy.targets().len(), piped.starts().len()), (1, 1));
}

#[test]
fn a_tool_that_the_far_config_disables_is_not_listed_or_called_even_for_an_admin() {
    let (gateway, fixture) = (Gateway::start(config(json!({}))), Fixture::stdio(Script::default()));
    let entry = fixture.entry().with(json!({"disabledTools": ["whoami"]}));
    gateway.write("far.json", &json!({"mcpServers": {"fx": entry}}).to_string());
    let _attach = gateway.attach("alice", &["--config", "far.json"]);
    gateway.wait_for_state("fx", "ready");
    let client = gateway.admin().at("/mcp/fx").connect(Kind::Bare);
    assert!(!client.tool_names().contains(&"whoami".into()));
    client.call("whoami", json!({})).assert_error(200, -32602);
    client.assert_echoes("echo");
    assert_eq!(fixture.received("tools/call").len(), 1);
}

#[test]
fn a_variable_that_the_shell_lacks_costs_only_the_server_that_needs_it() {
    let gateway =
        Gateway::start(config(json!({})).with(json!({"mcpServers": {"gh": slot("alice")}})));
    let fixture = Fixture::stdio(Script::default());
    let with_input = fixture.entry().with(json!({"env": {"TOKEN": "${input:gh-token}"}}));
    gateway.write(
        "far.json",
        &json!({"servers": {"fx": fixture.entry(), "gh": with_input}}).to_string(),
    );
    gateway.attach("alice", &["--config", "far.json", "--name", "gh"]).assert_exits(1, "GH_TOKEN");
    let attach = gateway.attach("alice", &["--config", "far.json"]);
    attach.wait_for_log("GH_TOKEN");
    gateway.wait_for_state("gh", "failed");
    gateway.wait_for_state("fx", "ready");
    gateway.client(Kind::Bare).assert_echoes("fx_echo");
}

#[test]
fn a_name_that_the_config_lacks_is_met_with_those_that_it_has() {
    let gateway = Gateway::start(config(json!({})));
    gateway.write("far.json", r#"{"mcpServers": {"files": {"command": "true"}}}"#);
    let (args, words) =
        (["--config", "far.json", "--name", "fx"], r#"server "fx", only ["files"]"#);
    gateway.attach("alice", &args).assert_exits(2, words);
    gateway.attach("alice", &[&args[..], &["--share", "."]].concat()).wait_for_log(words);
}
