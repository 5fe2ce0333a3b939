//! Tests how a command finds the gateway and its key.

use super::*;

/// Writes a config beside the gateway's own, which says where it listens and keeps its data.
fn describe(gateway: &Gateway, listen: &str) {
    let config = json!({"listen": listen, "dataDir": gateway.data_dir()});
    gateway.write("desk/greenroom.yaml", &config.to_string());
}

fn spawn_local(gateway: &Gateway, args: &[&str]) -> Bridge {
    let mut command = gateway.command(&[&["stdio"], args].concat());
    Bridge::spawn(command.current_dir(gateway.path("desk")), Kind::Modern)
}

#[test]
fn with_no_flags_the_configs_listener_gets_the_admin_key() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let address = test_env.gateway.url().replace("http://", "");
    for listen in [address.clone(), address.replace("127.0.0.1", "0.0.0.0")] {
        describe(&test_env.gateway, &listen);
        spawn_local(&test_env.gateway, &[]).assert_echoes("fx_echo");
        spawn_local(&test_env.gateway, &["--url", &test_env.gateway.url()])
            .assert_echoes("fx_echo");
        spawn_local(&test_env.gateway, &["--server", "fx"]).assert_echoes("echo");
    }
    let mut given = spawn_local(&test_env.gateway, &["--key", "wrong"]);
    assert_fails(&given.ask("tools/list", json!({})), "refused the key");
}

#[test]
fn the_admin_key_goes_to_no_other_address() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    describe(&test_env.gateway, &test_env.gateway.url().replace("http://", ""));
    let stranger = Fixture::new(Transport::Http, Era::Modern);
    spawn_local(&test_env.gateway, &["--url", &stranger.url]).assert_echoes("echo");
    assert_eq!(stranger.received("tools/call")[0].header("authorization"), None);
}

#[test]
fn flags_come_before_the_environment_and_with_both_no_config_is_read() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let (gateway, url, key) = (&test_env.gateway, test_env.gateway.url(), key_of("alice"));
    gateway.write("desk/greenroom.yaml", "not: [a config");
    for (args, url, key) in [
        (vec!["stdio"], format!("{url}/"), format!("{key}\n")),
        (vec!["stdio", "--key", &key], format!("{url}/mcp"), "wrong".into()),
    ] {
        let mut command = gateway.command(&args);
        command.env("GREENROOM_URL", url).env("GREENROOM_KEY", key);
        Bridge::spawn(command.current_dir(gateway.path("desk")), Kind::Modern)
            .assert_echoes("fx_echo");
    }
}

#[test]
fn a_url_that_is_none_is_refused_at_once() {
    let output =
        Gateway::prepare().command(&["stdio", "--url", "localhost:7330"]).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8_lossy(&output.stderr).contains("http://"));
}
