//! Tests stored logins: through restarts, new keys and a migration, and a server that is disabled.

use std::os::unix::fs::PermissionsExt;

use super::*;

const OLD: &str = "the older key, of thirty-two characters or more";
const NEW: &str = "the newer key, of thirty-two characters or more";

#[test]
fn a_rotated_token_survives_a_kill_and_opens_only_with_the_key_file() {
    let (protected, mut gateway) = logged_in();
    for _ in 0..2 {
        protected.expire_tokens();
        assert_eq!(whoami(&gateway.user("alice")), "alices-account");
        gateway.relaunch(Signal::KILL);
    }
    assert_eq!(whoami(&gateway.user("alice")), "alices-account");
    assert_eq!(protected.grants("refresh_token"), 2);
    assert_shows_no_token(&protected, &gateway);

    let key = gateway.data_dir().join("token.key");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::remove_file(key).unwrap();
    gateway.relaunch(Signal::TERM);
    wait_for_logout(&gateway, "alice");
}

#[test]
fn a_login_moves_under_each_new_first_key() {
    let (protected, mut gateway) = logged_in();
    for keys in [json!(OLD), json!([NEW, OLD]), json!(NEW)] {
        gateway.write_config(&config(protected.entry("user")).with(json!({"secretKey": keys})));
        gateway.relaunch(Signal::TERM);
        assert_eq!(whoami(&gateway.user("alice")), "alices-account", "{keys}");
        std::fs::remove_file(gateway.data_dir().join("token.key")).unwrap();
    }
    assert_eq!(protected.grants("refresh_token"), 0);
}

#[test]
fn migrating_carries_logins_to_nodes_that_never_had_the_key_file() {
    let (protected, mut old) = logged_in();
    let nodes = Nodes::start(2, config(protected.entry("user")));
    wait_for_logout(&nodes[0], "alice");
    old.write(
        "cluster.json",
        &Nodes::config(&nodes.redis, config(protected.entry("user"))).to_string(),
    );
    old.stop(Signal::TERM);
    let mut migrate = old.command(&["migrate", "--config", "cluster.json", "--data-dir"]);
    let migrated = migrate.arg(old.data_dir()).output().unwrap();
    assert!(migrated.status.success(), "{migrated:?}");
    protected.expire_tokens();
    nodes.iter().for_each(|node| wait_for_account(node, "alice"));
    log_in(&protected, &nodes[1], "bob");
}

#[test]
fn a_first_key_that_is_corrected_loses_no_login() {
    let (protected, mut gateway) = logged_in();
    for key in [&NEW[..40], NEW] {
        reload(&gateway, &config(protected.entry("user")).with(json!({"secretKey": key})));
        // New tokens are stored under the first key.
        protected.expire_tokens();
        assert_eq!(whoami(&gateway.user("alice")), "alices-account");
    }
    gateway.relaunch(Signal::TERM);
    assert_eq!(whoami(&gateway.user("alice")), "alices-account");
}

#[test]
fn a_disabled_server_keeps_its_logins_and_another_url_never_gets_them() {
    let ((protected, gateway), other) = (logged_in(), Protected::start());
    reload(&gateway, &config(protected.entry("user").with(json!({"disabled": true}))));
    reload(&gateway, &config(protected.entry("user")));
    assert_eq!(whoami(&gateway.user("alice")), "alices-account");

    reload(&gateway, &config(other.entry("user")));
    wait_for_logout(&gateway, "alice");
    assert!(other.server.hits().iter().all(|hit| hit.header("authorization").is_none()));
}

#[test]
fn metrics_and_the_survey_say_whether_anybody_has_a_login() {
    let protected = Protected::start();
    let mut gateway = Gateway::start(config(protected.entry("user")));
    let assert_state = |gateway: &Gateway, state: &str| {
        gateway.wait_for_state("fx", state);
        let overview = gateway.admin().get("/admin/api/cluster").ok();
        assert_eq!(overview["nodes"][0]["servers"]["fx"], state);
        let line = format!(r#"greenroom_server_state{{server="fx",state="{state}"}} 1"#);
        assert!(gateway.admin().get("/metrics").body.contains(&line));
    };
    assert_state(&gateway, "unauthorized");
    log_in(&protected, &gateway, "alice");
    gateway.relaunch(Signal::TERM);
    assert_state(&gateway, "idle");
}

#[test]
fn a_token_that_the_server_quotes_is_masked() {
    let (protected, mut gateway) = logged_in();
    protected.oauth_state().quotes_tokens = true;
    gateway.relaunch(Signal::TERM);
    eventually("the error is in the journal", || {
        gateway.user("alice").connect(Kind::Bare).call("fx_whoami", json!({}));
        gateway.server_log("fx").contains("no list for ***")
    });
    assert_shows_no_token(&protected, &gateway);
}

#[test]
fn a_start_that_finds_no_config_ends_no_login() {
    let (protected, mut gateway) = logged_in();
    gateway.stop(Signal::TERM);
    std::fs::remove_file(gateway.path("greenroom.yaml")).unwrap();
    gateway.launch();
    gateway.wait_for_state("sample", "ready");
    gateway.stop(Signal::TERM);
    gateway.write_config(&config(protected.entry("user")));
    gateway.launch();
    assert_eq!(whoami(&gateway.user("alice")), "alices-account");
}
