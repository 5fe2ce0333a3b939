//! Tests that a log or a file that nobody reads holds up neither calls, nor a start, nor a shutdown.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Child, Command};

use super::{audit_entries, gateway_with, metric};
use crate::support::*;

/// A gateway that is killed if its test fails.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Returns a pipe in which any write blocks.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

fn make_fifo(gateway: &Gateway, name: &str) {
    assert!(Command::new("mkfifo").arg(gateway.path(name)).status().unwrap().success());
}

fn dropped(gateway: &Gateway, kind: &str) -> u64 {
    metric(gateway, &format!(r#"telemetry_dropped_total{{kind="{kind}"}}"#))
}

#[test]
fn a_gateway_whose_output_is_full_from_the_start_serves_and_stops() {
    let (gateway, port, (_unread, output)) = (Gateway::prepare(), Port::reserve(), full_pipe());
    let listen = port.address().to_string();
    let mut command = gateway.command(&["serve", "--listen", &listen, "--data-dir", "data"]);
    command.stdout(output.try_clone().unwrap()).stderr(output);
    let mut process = Process(command.spawn().unwrap());
    eventually("it listens", || std::net::TcpStream::connect(port.address()).is_ok());
    let request = |verb, path| Request::new(port.address(), verb, path);
    request("POST", "/mcp").key(&key_of("nobody")).send().assert_status(401);
    request("POST", "/admin/api/reload").key(&gateway.admin_key()).send().ok();
    request("GET", "/healthz").send().assert_status(200);
    signal(process.0.id(), Signal::TERM);
    assert!(eventually("it exits", || process.0.try_wait().unwrap()).success());
}

#[test]
fn a_fatal_error_ends_a_start_whose_stderr_is_full() {
    let (gateway, (_unread, output)) = (Gateway::prepare(), full_pipe());
    let mut command = gateway.command(&["serve", "--config", "missing.yaml"]);
    let mut process = Process(command.stderr(output).spawn().unwrap());
    assert_eq!(eventually("it exits", || process.0.try_wait().unwrap()).code(), Some(1));
}

#[test]
fn lines_that_nobody_reads_are_dropped_and_counted_and_the_log_then_goes_on() {
    let mut gateway = Gateway::prepare();
    gateway.set_env("RUST_LOG", "greenroom=debug");
    make_fifo(&gateway, "stderr.log");
    let stderr = File::options().read(true).write(true).open(gateway.path("stderr.log")).unwrap();
    gateway.launch();
    fs::remove_file(gateway.path("stderr.log")).unwrap();
    // Each of these bytes takes several in the log.
    let request = gateway.client(Kind::Bare).call_request(&"\u{1}".repeat(256), json!({}));
    assert_eq!(dropped(&gateway, "log"), 0);
    eventually("lines are dropped", || {
        (0..1000).for_each(|_| drop(request.send()));
        dropped(&gateway, "log") > 0
    });

    gateway.admin().post("/admin/api/reload").ok();
    let mut lines = BufReader::new(stderr).lines();
    let reader = std::thread::spawn(move || lines.any(|it| it.unwrap().contains("reloaded the")));
    eventually("the later line is read", || reader.is_finished());
    assert!(reader.join().unwrap());
}

#[test]
fn an_audit_file_that_hangs_delays_a_shutdown_only_briefly() {
    each([false, true], |has_reader| {
        let mut gateway = Gateway::prepare();
        make_fifo(&gateway, "audit");
        let open = || File::options().read(true).write(true).open(gateway.path("audit")).unwrap();
        let _unread = has_reader.then(open);
        let telemetry = json!({"auditLog": "audit", "auditArguments": true});
        gateway.write_config(&json!({"telemetry": telemetry}));
        gateway.launch();
        gateway.client(Kind::Bare).call("none", json!({"text": "x".repeat(200_000)}));
        assert!(gateway.stop(Signal::TERM).success());
        assert!(gateway.log().contains("has not taken its last 1 entries"));
    });
}

#[test]
fn a_reload_leaves_an_audit_file_that_hangs() {
    let mut gateway = Gateway::prepare();
    make_fifo(&gateway, "audit");
    gateway.write_config(&json!({"telemetry": {"auditLog": "audit"}}));
    gateway.launch();
    gateway.client(Kind::Bare).call("first", json!({}));
    gateway.write_config(&json!({"telemetry": {"auditLog": "audit.jsonl"}}));
    gateway.admin().post("/admin/api/reload").ok();
    gateway.client(Kind::Bare).call("second", json!({}));
    eventually("it is written", || audit_entries(&gateway).iter().any(|it| it["tool"] == "second"));
}

#[test]
fn a_full_audit_queue_drops_the_entries_of_its_heaviest_writer() {
    let fixture = Fixture::stdio(Script::default());
    let telemetry = json!({"auditLog": "audit", "auditArguments": true});
    let gateway = gateway_with(&fixture, json!({"telemetry": telemetry}));
    make_fifo(&gateway, "audit");
    let (admin, alice) = (gateway.client(Kind::Bare), gateway.user("alice").connect(Kind::Bare));
    let large = admin.call_request("none", json!({"text": "x".repeat(1 << 20)}));
    for round in 0..40 {
        large.send();
        alice.call("fx_echo", json!({"text": round.to_string()}));
    }
    assert!(dropped(&gateway, "audit") > 0);

    let fifo = File::options().read(true).write(true).open(gateway.path("audit")).unwrap();
    let hers = BufReader::new(fifo).lines().map(Result::unwrap).filter(|it| it.len() < 1000);
    let reader = std::thread::spawn(|| hers.filter(|it| it.contains("alice")).take(40).count());
    eventually("all of alice's entries are read", || reader.is_finished());
    assert_eq!(reader.join().unwrap(), 40);
}
