//! System calls that fail while sled is opened again, and a kill in the middle of that.

use std::process::{Command, Stdio};

use super::full_disk::{limit_files, wait_until_failing};
use super::*;

/// Makes the `nth` such call of each of the gateway's threads fail, until the store has healed or
/// a reopen has met that failure. Returns false if this machine has no `strace`, or forbids it.
fn reopen_with_fault(gateway: &Gateway, fault: &str, nth: usize) -> bool {
    let (trace, call) = (gateway.path("trace"), fault.split(':').next().unwrap());
    let mut command = Command::new("strace");
    command.args(["-f", "-p", &gateway.pid().to_string(), "-o"]).arg(&trace);
    command.args([format!("--trace={call}"), format!("--inject={fault}:when={nth}")]);
    let Ok(mut strace) = command.stderr(Stdio::null()).spawn() else { return false };
    let status = format!("/proc/{}/status", gateway.pid());
    let is_attached = eventually("strace attaches or gives up", || {
        let is_traced = !fs::read_to_string(&status).unwrap().contains("TracerPid:\t0\n");
        (is_traced || strace.try_wait().unwrap().is_some()).then_some(is_traced)
    });
    let error = || gateway.admin().get("/admin/api/status").ok()["storeError"].take();
    limit_files(gateway, None);
    if is_attached {
        eventually("a reopen fails or succeeds", || {
            error().is_null()
                || (error().to_string().contains("damaged")
                    || fs::read_to_string(&trace).unwrap().contains("INJECTED"))
                    && !gateway.path("data/.scratch").exists()
        });
        signal(strace.id(), Signal::TERM);
    }
    strace.wait().unwrap();
    is_attached
}

#[test]
fn no_system_call_that_fails_in_a_reopen_harms_what_was_saved() {
    avoid_end_of(DAY);
    let faults = ["openat:error=EMFILE", "pread64:error=EIO", "fsync:error=EIO"];
    each(faults, |fault| {
        // The first takes sled's log past the limit on the size of files, and the second is a blob.
        let [long, blob] = [100_000, 300_000].map(|bytes| Fixture::http(bulky(bytes)));
        let mut gateway = Gateway::ready(for_two_users(json!({"long": long.entry()})));
        ended_session(&gateway.user("bob"));
        gateway.write_config(&for_two_users(json!({"blob": blob.entry()})));
        gateway.admin().post("/admin/api/reload").ok();
        gateway.wait_for_state("blob", "ready");
        let alice = gateway.user("alice").connect(Kind::Bare);
        let mut ended = vec![ended_session(&gateway.user("bob"))];
        for nth in 1..=10 {
            limit_files(&gateway, Some(90_000));
            alice.send("ping", json!({})).result();
            wait_until_failing(&gateway, true);
            if !reopen_with_fault(&gateway, fault, nth) {
                return eprintln!("skipped: no strace");
            }
            wait_until_failing(&gateway, false);
            ended.push(ended_session(&gateway.user("bob")));
        }
        gateway.relaunch(Signal::TERM);
        assert_eq!(requests_today(&gateway, "alice"), 10);
        assert!(ended.iter().all(|client| ping(client) == 404));
    });
}

#[test]
fn a_kill_while_the_store_is_moved_aside_loses_nothing() {
    let mut gateway = Gateway::start(for_two_users(json!({})));
    let ended = ended_session(&gateway.user("bob"));
    let open = gateway.user("bob").connect(Kind::Legacy);
    gateway.stop(Signal::KILL);
    fs::rename(gateway.path("data/store"), gateway.path("data/.store-replaced")).unwrap();
    gateway.launch();
    assert_eq!([&open, &ended].map(ping), [200, 404]);
    gateway.stop(Signal::TERM);
    let names = fs::read_dir(gateway.data_dir()).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.filter(|name| name.as_encoded_bytes().starts_with(b".")).count(), 0);
}
