//! Opens a data directory and a backup that an earlier release wrote; see `format-1/README.md`.

use flate2::read::GzDecoder;
use greenroom_storage::{Counters, DOLLAR, Day, Store, UsagePart};

use super::*;

/// The time at which they were written, which is noon on 2200-01-01.
const WRITTEN: u64 = 7_258_161_600;

fn fixture(name: &str) -> String {
    format!("{}/tests/it/storage/format-1/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Returns a gateway that has yet to start, with the old config and data directory in its folder.
fn unpacked() -> Gateway {
    let mut gateway = Gateway::prepare();
    let archive = GzDecoder::new(fs::File::open(fixture("directory.tar.gz")).unwrap());
    tar::Archive::new(archive).unpack(gateway.dir()).unwrap();
    // With no server to be found, only the stored catalog can answer.
    gateway.set_env("PATH", "/nonexistent");
    gateway
}

/// Starts the gateway twice, and checks that it has all that the earlier release stored.
fn assert_is_whole(mut gateway: Gateway) {
    avoid_end_of(DAY);
    let admin = gateway.admin_key();
    let sessions: Value =
        serde_json::from_slice(&fs::read(gateway.path("sessions.json")).unwrap()).unwrap();
    gateway.launch();
    gateway.relaunch(Signal::TERM);
    assert_eq!(gateway.admin_key(), admin);
    let alice = gateway.user("alice");
    let status = |which: &str| {
        let caller =
            gateway.user("alice").header("mcp-session-id", sessions[which].as_str().unwrap());
        ping(&caller.connect(Kind::Bare))
    };
    assert_eq!([status("open"), status("ended")], [200, 404]);
    let tools = gateway.user("alice").at("/mcp/sample").connect(Kind::Bare).tool_names();
    assert!(tools.contains(&"echo".into()), "{tools:?}");
    let review = gateway.admin().get("/admin/api/servers/sample/approval").ok();
    assert_eq!(review["state"], "pinned");
    let login = alice.get("/v1/mcp/servers/tracker/login").ok();
    assert_eq!(login["loggedIn"], true);
    assert_eq!(login["login"]["scopes"], json!(["read"]));
    // A count that is ahead of the clock is carried back, so it holds in whatever month this is.
    let used = &gateway.usage()["users"]["alice"];
    assert_eq!(used["tokensThisMonth"], 120);
    assert_eq!(used["costThisMonthUSD"], 0.2);
    assert_eq!(fs::read_to_string(gateway.data_dir().join("FORMAT")).unwrap(), "greenroom 1\n");
    gateway.stop(Signal::TERM);
    assert_has_usage(&gateway);
}

/// Asks the store as if on the day after, since the gateway reports no day that is yet to come.
fn assert_has_usage(gateway: &Gateway) {
    let store = Store::open(&gateway.data_dir()).unwrap();
    let (day, later) = (Day::of(WRITTEN), WRITTEN + DAY);
    let counters = Counters::open(&store, later).unwrap();
    let rows = actix::System::new().block_on(counters.usage(day..=day, later)).unwrap();
    assert!(rows.iter().all(|row| &*row.account.principal == "config:alice"));
    let rows = rows.into_iter().map(|row| (row.part, row.usage.requests, row.usage.cost));
    let expected = [
        (UsagePart::All, 6, DOLLAR / 5),
        (UsagePart::Model("p/m".into()), 1, DOLLAR / 5),
        (UsagePart::Server("sample".into()), 3, 0),
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}

#[test]
fn a_directory_of_format_1_opens_whole() {
    assert_is_whole(unpacked());
}

#[test]
fn a_backup_of_format_1_is_restored_whole() {
    let gateway = unpacked();
    let admin = gateway.admin_key();
    fs::remove_dir_all(gateway.data_dir()).unwrap();
    let mut restore =
        gateway.command(&["restore", &fixture("backup.tar.gz"), "--data-dir", "data"]);
    let output = restore.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(gateway.admin_key(), admin);
    assert_is_whole(gateway);
}

#[test]
fn a_directory_whose_first_start_was_killed_before_any_save_is_not_damaged() {
    each([true, false], |has_log| {
        let mut gateway = Gateway::prepare();
        gateway.write_config(&json!({}));
        gateway.write("data/FORMAT", "greenroom 1\n");
        gateway.write("data/.accept-store", "");
        if has_log {
            gateway.write("data/store/db", "");
        }
        gateway.launch();
        gateway.admin().get("/admin/api/status").ok();
    });
}
