//! Tests the limit on open files, and running out of them.

use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

const NO_FILES: &str = "Too many open files";

fn with_files(limit: &str) -> Gateway {
    let mut gateway = Gateway::prepare();
    gateway.set_rlimit(&format!("--nofile={limit}"));
    gateway
}

/// Returns the gateway's CPU time in hundredths of a second.
fn cpu_time(gateway: &Gateway) -> u128 {
    let stat = proc_fields(gateway.pid(), "stat", "");
    stat[13..15].iter().map(|ticks| ticks.parse::<u128>().unwrap()).sum()
}

#[test]
fn the_soft_limit_is_raised_to_the_hard_one() {
    let gateway = Capped::launch(with_files("100:2000"), json!({}));
    assert_eq!(proc_fields(gateway.pid(), "limits", "Max open files")[..2], ["2000"; 2]);
}

#[test]
fn connections_that_take_the_last_descriptor_cause_no_spin_and_no_flood_of_logs() {
    let fixture = Fixture::stdio(Script::default());
    let mut gateway =
        Capped::launch(with_files("512"), json!({"servers": {"fx": fixture.entry()}}));
    gateway.wait_until_ready();
    let open = fs::read_dir(format!("/proc/{}/fd", gateway.pid())).unwrap().count();
    allow_files(&gateway, open as u64 + 10);
    let flood = [(); 100].map(|()| gateway.connect());
    let complaints = || gateway.log().matches(NO_FILES).count();
    eventually("it runs out", || complaints() > 0);

    let (began, cpu, first) = (Instant::now(), cpu_time(&gateway), complaints());
    eventually("it has tried again three times", || complaints() >= first + 3);
    let elapsed = began.elapsed().as_millis();
    assert!(elapsed > 500, "three complaints in {elapsed} ms");
    assert!((cpu_time(&gateway) - cpu) * 10 < elapsed / 3);

    drop(flood);
    allow_files(&gateway, 512);
    gateway.client(Kind::Legacy).assert_echoes("fx_echo");
    gateway.assert_healthy(48);
    assert!(gateway.gateway.stop(Signal::TERM).success());
}

#[test]
fn servers_that_could_not_start_for_want_of_descriptors_serve_once_there_are_some() {
    let secure = Fixture::http(Script::default().quirk(Quirk::Tls));
    let [killed, lazy] = [(); 2].map(|()| Fixture::stdio(Script::default()));
    let provider = answering_provider();
    let mut prepared = with_files("512");
    // The system's roots are first read during the shortage.
    prepared.set_env("SSL_CERT_FILE", secure.authority().to_str().unwrap());
    let late = |fixture: &Fixture| fixture.entry().with(json!({"start": "lazy"}));
    let servers = json!({"killed": killed.entry(), "lazy": late(&lazy), "secure": late(&secure)});
    let config = with_provider(&provider).with(json!({"mcpServers": servers}));
    let gateway = Capped::launch(prepared, config);
    gateway.wait_until_ready();
    let pid = gateway.server_pid("killed");
    let names = ["killed", "lazy", "secure"];
    let call = |name| {
        gateway
            .admin()
            .at(&format!("/mcp/{name}"))
            .connect(Kind::Bare)
            .call_request("echo", json!({}))
    };
    let mut kept = gateway.keyless().http("GET", "/healthz").start();
    kept.finish();

    allow_files(&gateway, 3);
    signal(pid, Signal::KILL);
    for name in names {
        let show = gateway.admin().http("GET", &format!("/admin/api/servers/{name}"));
        eventually("the server cannot start", || {
            kept.then(&call(name)).unwrap();
            kept.then(&show).unwrap().body.contains(NO_FILES)
        });
    }
    kept.then(&gateway.chat("p/m", json!({}))).unwrap().assert_status(502);

    allow_files(&gateway, 512);
    for name in names {
        eventually("the server is back", || call(name).send().has_result());
    }
    gateway.chat("p/m", json!({})).send().ok();
    gateway.assert_healthy(48);
}

/// sled would wipe the part of its log that it could not read just then.
#[test]
fn the_store_waits_for_descriptors_and_is_not_opened_again() {
    let gateway = Capped::launch(with_files("512"), json!({}));
    let log = || gateway.data_dir().join("store/db").metadata().unwrap().ino();
    let (first, status) = (log(), gateway.admin().http("GET", "/admin/api/status"));
    let counted = gateway.admin().connect(Kind::Bare).request("tools/list", json!({}));
    let mut kept = gateway.keyless().http("GET", "/healthz").start();
    kept.finish();

    allow_files(&gateway, 3);
    kept.then(&counted).unwrap();
    eventually("it cannot save", || kept.then(&status).unwrap().body.contains(NO_FILES));
    allow_files(&gateway, 512);
    eventually("it has saved", || kept.then(&status).unwrap().ok()["storeError"].is_null());
    assert_eq!(log(), first);
}

fn allow_files(gateway: &Gateway, files: u64) {
    let pid = Pid::from_raw(gateway.pid().try_into().unwrap());
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(files), maximum: Some(512) }).unwrap();
}
