//! A disk that fills up, and has room again.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::*;

/// A small tmpfs as the data directory. It is mounted for one process, and reached through `/proc`.
struct SmallDisk {
    holder: Child,
    filler: PathBuf,
}

impl SmallDisk {
    /// Mounts the disk, or returns `None` on a machine that allows no user namespaces.
    fn under(gateway: &Gateway) -> Option<Self> {
        let point = gateway.path("disk");
        fs::create_dir(&point).unwrap();
        let script = r#"mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&point);
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let root = PathBuf::from(format!("/proc/{}/root{}", holder.id(), point.display()));
        let mut disk = Self { holder, filler: root.join(".filler") };
        BufReader::new(disk.holder.stdout.take()?).lines().next()?.ok()?;
        std::os::unix::fs::symlink(root, gateway.data_dir()).unwrap();
        Some(disk)
    }

    fn set_full(&self, is_full: bool) {
        if is_full {
            let filled = io::copy(&mut io::repeat(0), &mut fs::File::create(&self.filler).unwrap());
            assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
        } else {
            fs::remove_file(&self.filler).unwrap();
        }
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.holder.kill().ok();
        self.holder.wait().ok();
    }
}

/// Limits the size of the gateway's files, or lifts the limit.
pub fn limit_files(gateway: &Gateway, bytes: Option<u64>) {
    let maximum = getrlimit(Resource::Fsize).maximum;
    let pid = Pid::from_raw(gateway.pid().try_into().unwrap());
    prlimit(pid, Resource::Fsize, Rlimit { current: bytes.or(maximum), maximum }).unwrap();
}

/// Waits until the status and the metrics agree on whether the store is failing.
#[track_caller]
pub fn wait_until_failing(gateway: &Gateway, is_failing: bool) {
    let status = || gateway.admin().get("/admin/api/status").ok();
    eventually("the status says so", || status()["storeError"].is_string() == is_failing);
    let metric = format!("store_ok {}\n", u8::from(!is_failing));
    assert_says(&gateway.admin().get("/metrics").body, &[&metric]);
}

/// The catalog of `bulk` is `before` bytes at first, and `during` bytes in the first outage.
fn outages(mut gateway: Gateway, [before, during]: [usize; 2], set_full: impl Fn(&Gateway, bool)) {
    avoid_end_of(DAY);
    let (fixture, bulk) = (Fixture::http(Script::default()), Fixture::http(bulky(before)));
    let alice = user("alice", "all").with(json!({"limits": {"requestsPerDay": 6}}));
    let config = for_two_users(json!({"fx": fixture.entry(), "bulk": bulk.entry()}));
    gateway.write_config(&config.with(json!({"users": [alice, user("bob", "all")]})));
    gateway.launch();
    gateway.wait_until_ready();
    let alice = gateway.user("alice").connect(Kind::Bare);
    let mut ended = vec![ended_session(&gateway.user("bob"))];

    for outage in 1..=2 {
        set_full(&gateway, true);
        bulk.set_script(&bulky(during + outage));
        gateway.admin().post("/admin/api/servers/bulk/restart").ok();
        wait_until_failing(&gateway, true);
        (0..3).for_each(|_| alice.assert_echoes("fx_echo"));
        ended.push(ended_session(&gateway.user("bob")));
        assert_eq!(requests_today(&gateway, "alice"), 3 * outage as u64);
        if outage == 2 {
            alice.list_tools().assert_status(429);
        }
        set_full(&gateway, false);
        wait_until_failing(&gateway, false);
    }
    eventually("the recovery is logged", || gateway.log().contains("can be written again"));
    assert_says(&gateway.log(), &["directory cannot be written"]);

    // Two more saves, since the one that healed may have begun before the last call.
    let saves = || fs::read_to_string(gateway.path("data/store.stamp")).unwrap();
    for _ in 0..2 {
        let before = saves();
        gateway.client(Kind::Bare).send("ping", json!({})).result();
        eventually("it saves", || saves() != before);
    }
    gateway.relaunch(Signal::KILL);
    assert_eq!(requests_today(&gateway, "alice"), 6);
    alice.list_tools().assert_status(429);
    assert_eq!(ended.iter().map(ping).collect::<Vec<_>>(), [404; 3]);
}

#[test]
fn on_a_full_disk_calls_and_limits_go_on_and_are_saved_afterwards() {
    let gateway = Gateway::prepare();
    let Some(disk) = SmallDisk::under(&gateway) else { return eprintln!("skipped: no tmpfs") };
    outages(gateway, [10, 10], |_, is_full| disk.set_full(is_full));
}

/// These come with no warning, so sled itself fails: in its log, or in a blob.
#[test]
fn after_writes_that_fail_the_store_is_opened_again_and_has_lost_nothing() {
    each([[100_000, 10], [10, 300_000]], |sizes| {
        let set_full =
            |gateway: &Gateway, is_full: bool| limit_files(gateway, is_full.then_some(90_000));
        outages(Gateway::prepare(), sizes, set_full);
    });
}

#[test]
fn a_start_or_a_stop_on_a_full_disk_says_so_and_harms_nothing() {
    avoid_end_of(DAY);
    let mut gateway = Gateway::prepare();
    let Some(disk) = SmallDisk::under(&gateway) else { return eprintln!("skipped: no tmpfs") };
    gateway.write_config(&for_two_users(json!({})));
    let alice = gateway.user("alice").connect(Kind::Bare);
    disk.set_full(true);
    gateway.try_launch().unwrap_err();
    assert_says(&gateway.log(), &["No space left"]);
    disk.set_full(false);
    gateway.launch();
    alice.tool_names();
    gateway.relaunch(Signal::TERM);

    disk.set_full(true);
    alice.tool_names();
    assert!(!gateway.stop(Signal::TERM).success());
    gateway.try_launch().unwrap_err();
    let dir = gateway.data_dir().display().to_string();
    assert_says(&gateway.log(), &["were not saved", &format!("{dir}: its disk is full")]);
    disk.set_full(false);
    gateway.launch();
    assert_eq!(requests_today(&gateway, "alice"), 1);
}
