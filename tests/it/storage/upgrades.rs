//! Data directories that earlier releases wrote; see `format-1/README.md`.

use flate2::read::GzDecoder;
use greenroom_storage::{Counters, Day, Part, Store};

use super::*;

const RELEASES: [&str; 2] = ["0b72c02", "a9556a1"];
/// Noon on 2200-01-01.
const WRITTEN: u64 = 7_258_161_600;

fn unpacked(release: &str) -> Gateway {
    let mut gateway = Gateway::prepare();
    let path = format!("{}/tests/it/storage/format-1/{release}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    tar::Archive::new(GzDecoder::new(fs::File::open(path).unwrap())).unpack(gateway.dir()).unwrap();
    // With no server to be found, only the stored catalog can answer.
    gateway.set_env("PATH", "/nonexistent");
    gateway
}

/// The gateway reports no day that is yet to come, so this asks the store as if on the day after.
fn assert_has_usage(gateway: &Gateway) {
    let store = Store::open(&gateway.data_dir()).unwrap();
    let (day, later) = (Day::of(WRITTEN), WRITTEN + DAY);
    let counters = Counters::open(&store, later).unwrap();
    let rows = actix::System::new().block_on(counters.usage(day..=day, later)).unwrap();
    let rows = rows.iter().map(|it| (&*it.account.principal, it.part.clone(), it.tally.requests));
    let expected =
        [("config:alice", Part::All, 5), ("config:alice", Part::Server("sample".into()), 3)];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}

#[test]
fn a_directory_of_format_1_opens_whole() {
    each(RELEASES, |release| {
        let mut gateway = unpacked(release);
        let admin = gateway.admin_key();
        let sessions: Value =
            serde_json::from_slice(&fs::read(gateway.path("sessions.json")).unwrap()).unwrap();
        gateway.launch();
        gateway.relaunch(Signal::TERM);
        assert_eq!(gateway.admin_key(), admin);
        let status = |which: &str| {
            let caller =
                gateway.user("alice").header("mcp-session-id", sessions[which].as_str().unwrap());
            ping(&caller.connect(Kind::Bare))
        };
        assert_eq!([status("open"), status("ended")], [200, 404]);
        let tools = gateway.user("alice").connect(Kind::Bare).tool_names();
        assert!(tools.contains(&"sample_echo".into()), "{tools:?}");
        if release == "a9556a1" {
            let review = gateway.admin().get("/admin/api/servers/sample/approval").ok();
            assert_eq!(review["state"], "pinned");
        }
        assert_eq!(fs::read_to_string(gateway.data_dir().join("FORMAT")).unwrap(), "greenroom 1\n");
        gateway.stop(Signal::TERM);
        assert_has_usage(&gateway);
    });
}

#[test]
fn an_emptied_store_is_noticed_although_its_release_kept_no_stamp() {
    each(RELEASES, |release| {
        let mut gateway = unpacked(release);
        gateway.write("data/store/db", "");
        gateway.try_launch().unwrap_err();
        assert_says(&gateway.log(), &["its store is damaged"]);
    });
}

/// As when its port was taken: it had opened the store, and made no key and no record.
#[test]
fn a_directory_whose_only_start_failed_is_not_damaged() {
    each([true, false], |has_log| {
        let mut gateway = Gateway::prepare();
        gateway.write_config(&json!({}));
        gateway.write("data/FORMAT", "greenroom 1\n");
        if has_log {
            gateway.write("data/store/db", "");
        }
        gateway.launch();
        gateway.admin().get("/admin/api/status").ok();
    });
}
