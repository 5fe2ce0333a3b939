//! Tests finding the gateway, and the exit code for each way that this fails.

use super::*;

const ADMIN_COMMANDS: [&[&str]; 7] = [
    &["status"],
    &["start", "fx"],
    &["stop", "fx"],
    &["restart", "fx"],
    &["logs", "fx", "-f"],
    &["usage"],
    &["reload"],
];
const MCP_COMMANDS: [&[&str]; 2] = [&["tools"], &["call", "fx_echo"]];

#[test]
fn a_gateway_that_is_not_running_is_3() {
    let machine = Machine::new(json!({}));
    for args in ADMIN_COMMANDS.into_iter().chain(MCP_COMMANDS) {
        machine.run(args).exits(3).complains(&machine.port.address().to_string());
    }
}

#[test]
fn a_gateway_that_hangs_is_3() {
    let gateway = Gateway::start(json!({}));
    gateway.signal(Signal::STOP);
    let ran = gateway.cli(&["status", "--timeout", "200ms"]);
    gateway.signal(Signal::CONT);
    ran.exits(3).complains("timed out");
}

#[test]
fn a_key_that_is_refused_is_4() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry());
    for args in ADMIN_COMMANDS.into_iter().chain(MCP_COMMANDS) {
        let ran = gateway.cli_as("nobody", args).exits(4).complains("--key");
        assert!(!ran.err.contains(&key_of("nobody")));
    }
    ADMIN_COMMANDS.into_iter().for_each(|args| drop(gateway.cli_as("bob", args).exits(4)));
}

#[test]
fn an_unknown_server_is_5() {
    let gateway = Gateway::start(json!({}));
    for command in ["status", "start", "stop", "restart", "logs"] {
        gateway.cli(&[command, "absent"]).exits(5).complains("absent");
    }
    gateway.cli(&["tools", "--server", "absent"]).exits(5);
}

#[test]
fn the_admin_key_goes_to_no_other_address() {
    let (mut machine, elsewhere) = (Machine::new(json!({})), Fixture::http(Script::default()));
    machine.serve(&[]);
    machine.run(&["tools", "--url", &elsewhere.url]);
    let received = elsewhere.wait_for(1, "tools/list");
    assert_eq!(received[0].header("authorization"), None);
}

#[test]
fn commands_work_in_a_shell_that_lacks_the_services_variables() {
    let fixture = Fixture::stdio(Script::default());
    let mut machine = Machine::new(json!({
        "mcpServers": {"fx": fixture.entry().with(json!({"env": {"TOKEN": "${FX_TOKEN}"}}))},
        "users": [{"name": "alice", "admin": true, "apiKey": "${ALICE_KEY}"}],
    }));
    machine.serve(&[("FX_TOKEN", "token-of-fx"), ("ALICE_KEY", &key_of("alice"))]);
    machine.run(&["call", "fx_echo", r#"{"text": "hi"}"#]).exits(0).prints("hi");

    for key in ["listen", "dataDir"] {
        machine.configure(json!({key: "${PLACE}"}));
        machine.run(&["status"]).exits(1).complains("the variable PLACE is not set");
    }
}

#[test]
fn a_config_that_cannot_be_read_is_named_with_a_way_round_it() {
    let machine = Machine::new(json!({"mcpServres": {}}));
    machine.run(&["status"]).exits(1).complains("mcpServres").complains("--url and --key");
}

#[test]
fn commands_follow_the_admin_listener_and_trust_only_the_configured_certificate() {
    let (fixture, admin) = (Fixture::stdio(Script::default()), Port::reserve());
    let config = |name: &str| {
        let tls = json!({"cert": format!("{name}.pem"), "key": format!("{name}.key")});
        json!({"adminListen": admin.address(), "tls": tls, "mcpServers": {"fx": fixture.entry()}})
    };
    let mut machine = Machine::new(config("ours"));
    for name in ["ours", "other"] {
        let identity = rcgen::generate_simple_self_signed(["gw.example.com".into()]).unwrap();
        machine.gateway.write(&format!("{name}.pem"), &identity.cert.pem());
        machine.gateway.write(&format!("{name}.key"), &identity.signing_key.serialize_pem());
    }
    machine.serve(&[]);
    machine.run(&["call", "fx_echo", r#"{"text": "hi"}"#]).exits(0).prints("hi");
    machine.run(&["restart", "fx"]).exits(0);
    machine.run(&["connect", "cursor"]).prints(&format!("https://{}/mcp", machine.port.address()));

    machine
        .gateway
        .write("other.yaml", &config("other").with(json!({"dataDir": "data"})).to_string());
    machine.run(&["status", "--config", "other.yaml"]).exits(3).complains("tls.cert");
}

#[test]
fn a_gateway_elsewhere_is_reached_through_the_proxy() {
    let (gateway, proxy, down) = (Gateway::start(json!({})), Proxy::open(), Port::reserve());
    let status = |proxy: &str| run(gateway.admin_command(&["status"]).env("HTTP_PROXY", proxy));
    status(&proxy.url()).exits(0);
    assert!(proxy.was_asked_for(&gateway.url()));
    status(&down.address().to_string()).exits(3).complains("(HTTP_PROXY) cannot be reached");
}

#[test]
fn the_admin_key_goes_through_no_proxy() {
    let (mut machine, proxy) = (Machine::new(json!({})), Proxy::open());
    machine.serve(&[]);
    machine.gateway.set_env("ALL_PROXY", &proxy.url());
    machine.run(&["status"]).exits(0);
    machine.run(&["status", "--url", &format!("http://{}", machine.port.address())]).exits(0);
    assert_eq!(proxy.targets(), [""; 0]);
}

#[test]
fn a_private_authority_is_trusted_by_ssl_cert_file_or_a_named_configs_ca_file() {
    let (remote, machine) =
        (Fixture::http(Script::default().quirk(Quirk::Tls)), Machine::new(json!({})));
    machine.configure(json!({"caFile": remote.authority()}));
    machine.gateway.write("broken.yaml", "caFile: absent.pem");
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}});
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    machine.gateway.write("input", &format!("{hello}\n"));
    let stdio = |more: &[&str]| {
        let mut command = machine.gateway.command(&["stdio", "--url", &remote.url, "--key", "k"]);
        command.args(more).stdin(File::open(machine.gateway.path("input")).unwrap());
        command
    };
    run(&mut stdio(&[])).prints("certificate");
    run(&mut stdio(&["--config", "greenroom.yaml"])).prints("serverInfo");
    run(stdio(&["--config", "broken.yaml"]).env("SSL_CERT_FILE", remote.authority()))
        .prints("serverInfo")
        .complains("absent.pem");
}
