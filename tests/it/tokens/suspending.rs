//! A login that the config has no use for is suspended at once, and revoked after 7 days.

use greenroom_storage::{Records, Store};

use super::*;
use crate::login::scene::{LOGOUT, account_of, follow, is_logged_in, link};

const WEEK_MS: u64 = 7 * 24 * 3600 * 1000;
const SUSPENSIONS: &str = "oauth-suspensions";

#[track_caller]
pub fn wait_for_suspensions(gateway: &Gateway, count: usize) {
    eventually("logins are suspended", || gateway.log().matches("is suspended").count() >= count);
}

/// Stops the gateway, sets how long each suspension has to go, and starts it again.
#[track_caller]
pub fn leave_ms(gateway: &mut Gateway, left: u64) {
    gateway.stop(Signal::TERM);
    let store = Store::open(&gateway.data_dir()).unwrap();
    let records = Records::open(&store, None);
    actix::System::new().block_on(async {
        let all = records.scan::<Value>(SUSPENSIONS).await.unwrap();
        assert!(!all.is_empty());
        for (key, record) in all {
            let record = record.with(json!({"elapsedMs": WEEK_MS - left}));
            records.put(SUSPENSIONS, &key, &record, None).await.unwrap();
        }
        records.flush().await.unwrap();
    });
    drop((records, store));
    gateway.launch();
}

fn with_keys(protected: &Protected, keys: &[&str]) -> Value {
    let keys: Vec<_> = keys.iter().map(|name| key_of(name)).collect();
    let alice = user("alice", "all").with(json!({"apiKey": keys}));
    config(protected.entry("user")).with(json!({"users": [alice]}))
}

/// Each config that has no use for alice's login.
fn mistake(protected: &Protected, which: &str) -> Value {
    let mut config = config(protected.entry("user"));
    let fx = &mut config["mcpServers"]["fx"];
    match which {
        "url" => fx["url"] = json!(protected.server.url() + "/other"),
        "mode" => fx["oauth"]["mode"] = json!("shared"),
        "clientId" => fx["oauth"]["clientId"] = json!("gateway"),
        "server" => config["mcpServers"] = json!({}),
        "user" => config["users"] = json!([user("bob", "all")]),
        _ => config = with_keys(protected, &["new"]),
    }
    config
}

const MISTAKES: [&str; 6] = ["url", "mode", "clientId", "server", "user", "keys"];

#[test]
fn a_change_that_is_undone_destroys_nothing() {
    each(MISTAKES, |which| {
        let (protected, mut gateway) = logged_in();
        for running in [true, false] {
            if running {
                reload(&gateway, &mistake(&protected, which));
                wait_for_suspensions(&gateway, 1);
            } else {
                gateway.write_config(&mistake(&protected, which));
                gateway.relaunch(Signal::TERM);
            }
            assert_eq!(
                gateway.admin().get("/admin/api/servers/fx/logins").body.find("alice"),
                None
            );
            reload(&gateway, &config(protected.entry("user")));
            wait_for_account(&gateway, "alice");
        }
        assert!(protected.asked("/revoke").is_empty());
    });
}

#[test]
fn a_change_that_stands_for_a_week_revokes() {
    each(MISTAKES, |which| {
        let (protected, mut gateway) = logged_in();
        gateway.write_config(&mistake(&protected, which));
        gateway.relaunch(Signal::TERM);
        wait_for_suspensions(&gateway, 1);
        leave_ms(&mut gateway, 300);
        eventually("it is revoked", || protected.live_accounts().is_empty());
        reload(&gateway, &config(protected.entry("user")));
        wait_for_logout(&gateway, "alice");
    });
}

#[test]
fn a_new_person_of_the_same_name_gets_nothing_and_overwrites_nothing() {
    each([true, false], |leaves_first| {
        let (protected, gateway) = logged_in();
        if leaves_first {
            reload(&gateway, &mistake(&protected, "user"));
        }
        reload(&gateway, &with_keys(&protected, &["new"]));
        let newcomer = gateway.user("new");
        let reply = newcomer.connect(Kind::Bare).call("fx_whoami", json!({}));
        assert!(!reply.body.contains("alices-account") && !is_logged_in(&newcomer));
        wait_for_logout(&gateway, "new");
        follow(&protected, &newcomer, &link(&newcomer), "newcomers");
        assert_eq!(account_of(&newcomer), "newcomers");
        newcomer.post(LOGOUT).ok();

        reload(&gateway, &config(protected.entry("user")));
        wait_for_account(&gateway, "alice");
        assert_eq!(protected.live_accounts(), ["alices-account"]);
    });
}

#[test]
fn a_key_that_is_rotated_with_an_overlap_keeps_the_login() {
    let (protected, mut gateway) = logged_in();
    reload(&gateway, &with_keys(&protected, &["alice", "new"]));
    reload(&gateway, &with_keys(&protected, &["new"]));
    assert_eq!(account_of(&gateway.user("new")), "alices-account");
    gateway.relaunch(Signal::TERM);
    assert_eq!(account_of(&gateway.user("new")), "alices-account");
}

#[test]
fn a_failed_revocation_is_retried_even_after_a_restart() {
    let (protected, mut gateway) = logged_in();
    protected.books().refuses_revocation = true;
    assert_eq!(gateway.user("alice").post(LOGOUT).ok()["loggedOut"], true);
    gateway.relaunch(Signal::KILL);
    wait_for_logout(&gateway, "alice");
    assert_eq!(protected.live_accounts(), ["alices-account"]);
    protected.books().refuses_revocation = false;
    eventually("it is revoked", || protected.live_accounts().is_empty());
}

#[test]
fn an_admin_can_revoke_a_suspended_login_at_once() {
    let (protected, gateway) = logged_in();
    reload(&gateway, &mistake(&protected, "user"));
    gateway.admin().post("/admin/api/servers/fx/logout?user=alice").ok();
    assert!(protected.live_accounts().is_empty());
}

#[test]
fn nodes_that_differ_each_go_by_their_own_config() {
    let protected = Protected::start();
    let mut nodes = Nodes::start(2, config(protected.entry("user")));
    let [whole, changed] = [config(protected.entry("user")), with_keys(&protected, &["new"])]
        .map(|config| Nodes::config(&nodes.redis, config));
    log_in(&protected, &nodes[0], "alice");
    nodes[1].write_config(&changed);
    nodes[1].relaunch(Signal::TERM);
    wait_for_suspensions(&nodes[1], 1);
    let newcomer = nodes[1].user("new");
    assert!(!is_logged_in(&newcomer));
    follow(&protected, &newcomer, &link(&newcomer), "newcomers");
    assert_eq!(account_of(&newcomer), "newcomers");
    wait_for_account(&nodes[0], "alice");

    // The node that has a use for a login starts its week again.
    reload(&nodes[0], &whole);
    eventually("the count is dropped", || nodes[0].log().contains("no longer suspended"));
    reload(&nodes[1], &whole);
    wait_for_account(&nodes[1], "alice");
    assert!(protected.asked("/revoke").is_empty());
}
