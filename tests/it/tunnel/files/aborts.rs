//! Tests that a transfer that does not finish leaves nothing, and says why.

use super::*;

/// Each entry has `cp`'s arguments, and the folder that the file goes to.
const WAYS: [([&str; 2], &str); 4] = [
    (["a:big", "b:new/big"], "b"),
    (["a/big", "b:new/big"], "b"),
    (["a:big", "local/new/big"], "local"),
    (["a:big", "a:in/new/big"], "a/in"),
];

fn under_way(shares: &Shares, (args, folder): ([&str; 2], &str)) -> Attach {
    shares.write_endless("a/big");
    fs::create_dir_all(shares.gateway.path(folder)).unwrap();
    let cp = shares.cp(&args);
    shares.wait_for_draft(folder);
    assert!(!shares.gateway.path(folder).join("new").exists());
    cp
}

#[test]
fn ctrl_c_cleans_up_both_ends() {
    let shares = Shares::new();
    for way in WAYS {
        assert_eq!(under_way(&shares, way).stop(Signal::INT).code(), Some(130));
        shares.wait_until_empty(way.1);
    }
    assert!(shares.wait_for_audit(4).iter().all(|it| it["error"].is_string()));
    let ended = || shares.attached[0].log().matches("copied no file").count();
    eventually("the source has stopped reading", || ended() == 3);
}

#[test]
fn a_cut_socket_fails_the_transfer_and_the_next_one_works() {
    let shares = Shares::new();
    for (way, cut) in [(0, 0), (0, 1), (1, 1), (2, 0), (3, 0)] {
        let (mut cp, slot) = (under_way(&shares, WAYS[way]), ["a", "b"][cut]);
        shares.relays[cut].cut();
        assert_eq!(cp.wait_for_exit().code(), Some(1));
        assert!(cp.log().contains("the tunnel closed") || cp.log().contains("is detached"));
        shares.wait_until_empty(WAYS[way].1);
        shares.gateway.wait_for_state(slot, "detached");
        shares.relays[cut].restore();
        shares.gateway.wait_for_state(slot, "ready");
    }
    shares.write("a/small", "abc");
    shares.cp(&["a:small", "b:"]).assert_exits(0, SHA256_OF_ABC);
}

#[test]
fn a_gateway_that_dies_leaves_nothing_behind() {
    let mut shares = Shares::new();
    let copies = [under_way(&shares, WAYS[0]), {
        let cp = shares.cp(&WAYS[2].0);
        shares.wait_for_draft("local");
        cp
    }];
    shares.gateway.stop(Signal::KILL);
    for mut cp in copies {
        cp.assert_exits(1, "the tunnel closed");
    }
    assert!(shares.entries("local").is_empty());
    shares.wait_until_empty("b");
}

#[test]
fn an_attach_that_is_stopped_cleans_up_before_it_exits() {
    let mut shares = Shares::new();
    let mut cp = under_way(&shares, WAYS[0]);
    assert!(shares.attached[1].stop(Signal::TERM).success());
    assert!(shares.entries("b").is_empty());
    assert_eq!(cp.wait_for_exit().code(), Some(1));
}

#[test]
fn a_source_that_changes_is_refused() {
    let shares = Shares::new();
    for way in WAYS {
        let mut cp = under_way(&shares, way);
        shares.write("a/big", "shorter");
        cp.assert_exits(1, "big changed while it was being copied");
        shares.wait_until_empty(way.1);
    }
}

#[test]
fn a_reload_that_takes_the_right_away_cuts_the_transfer_off() {
    let shares = Shares::new();
    for less in [json!({"fileTransfer": false}), json!({"mcpServers": ["b"]})] {
        let mut cp = under_way(&shares, WAYS[0]);
        let reload = |group| {
            shares.gateway.write_config(&config().with(json!({"groups": {"all": group}})));
            shares.gateway.admin().post("/admin/api/reload").ok();
        };
        reload(less);
        cp.assert_exits(4, "no longer allows it");
        shares.wait_until_empty("b");
        reload(json!({}));
    }
}
