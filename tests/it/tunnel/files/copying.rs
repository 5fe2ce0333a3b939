//! Tests where `cp` puts a file, and what it leaves alone.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[test]
fn a_file_goes_up_across_and_down_unchanged() {
    let shares = Shares::new();
    for (name, bytes) in [("noise é.bin", noise()), ("empty", Vec::new())] {
        shares.write(name, &bytes);
        shares.cp(&[name, "a:"]).assert_exits(0, &format!("{} bytes to a:{name}", bytes.len()));
        shares.cp(&[&format!("a:{name}"), "b:in/new/"]).assert_exits(0, "b:in/new/");
        shares.cp(&[&format!("b:in/new/{name}"), "local"]).assert_exits(0, "local/");
        for folder in ["a", "b/in/new", "local"] {
            shares.assert_holds(&format!("{folder}/{name}"), &bytes);
        }
    }
    assert_eq!(shares.entries("b"), ["in"]);
    assert_eq!(shares.entries("local"), ["empty", "noise é.bin"]);
}

#[test]
fn a_local_path_may_have_a_colon_and_off_a_terminal_there_is_no_bar() {
    let shares = Shares::new();
    shares.write("a:b", "abc");
    let mut cp = shares.cp(&["./a:b", "b:c:d"]);
    assert!(cp.wait_for_exit().success());
    assert_eq!(cp.log(), format!("copied 3 bytes to b:c:d (sha256 {SHA256_OF_ABC})\n"));
    let absolute = shares.gateway.path("local/new/e:f");
    shares.cp(&["b:c:d", absolute.to_str().unwrap()]).assert_exits(0, "copied");
    shares.assert_holds("local/new/e:f", "abc");
    shares.cp(&["./a:b", "local"]).assert_exits(2, "both paths are local");
}

#[test]
fn a_file_is_replaced_only_when_asked_and_keeps_its_permissions() {
    let shares = Shares::new();
    let mode = |path| shares.gateway.path(path).metadata().unwrap().permissions().mode() & 0o777;
    let set_mode = |path, mode| {
        fs::set_permissions(shares.gateway.path(path), fs::Permissions::from_mode(mode)).unwrap();
    };
    shares.write("a/new", noise());
    set_mode("a/new", 0o700);
    for (from, to, path) in [
        ("a:new", "b:old", "b/old"),
        ("a/new", "b:old", "b/old"),
        ("a:new", "local/old", "local/old"),
    ] {
        shares.write(path, "old");
        set_mode(path, 0o660);
        shares.cp(&[from, to]).assert_exits(1, &format!("{to} already exists; --force"));
        shares.assert_holds(path, "old");
        shares.cp(&["--force", from, to]).assert_exits(0, "copied");
        shares.assert_holds(path, noise());
        assert_eq!(mode(path), 0o660);
    }
    assert!(!shares.attached[0].log().contains("old "), "the source heard of the destination");
    shares.cp(&["a:new", "b:"]).assert_exits(0, "copied");
    assert_eq!(mode("b/new"), 0o700);
    shares.cp(&["--force", "a:new", "a:new"]).assert_exits(0, "copied");
    shares.assert_holds("a/new", noise());
}

#[test]
fn no_path_or_symlink_leads_out_of_the_share() {
    let shares = Shares::new();
    shares.write("local/secret", "secret");
    shares.write("a/file", "abc");
    let secret = shares.gateway.path("local/secret");
    symlink("../local", shares.gateway.path("a/up")).unwrap();
    symlink(&secret, shares.gateway.path("a/link")).unwrap();
    symlink("file", shares.gateway.path("a/inside")).unwrap();
    let before = shares.entries("a");
    for path in ["../local/secret", secret.to_str().unwrap(), "up/secret", "link"] {
        let path = format!("a:{path}");
        shares.cp(&[&path, "b:"]).assert_exits(1, "leads outside the shared folder");
        shares.cp(&["-f", "a/file", &path]).assert_exits(1, "leads outside the shared folder");
    }
    for path in ["a:..", "a:up", "a:up/new/", "a:../local/new/file", "a:~", "a:~/file"] {
        shares.cp(&["a:file", path]).assert_exits(1, "leads outside the shared folder");
    }
    shares.cp(&["a:file", "a:new/../../local/file"]).assert_exits(1, "no such file");
    shares.assert_holds("local/secret", "secret");
    assert_eq!(shares.entries("local"), ["secret"]);
    assert_eq!(shares.entries("a"), before);
    shares.cp(&["a:inside", "b:"]).assert_exits(0, SHA256_OF_ABC);
    assert_eq!(shares.entries("b"), ["inside"]);
}

#[test]
fn only_regular_files_are_read_or_replaced() {
    let shares = Shares::new();
    assert!(Command::new("mkfifo").arg(shares.gateway.path("a/fifo")).status().unwrap().success());
    for from in ["a:fifo", "a/fifo", "a:", "local"] {
        shares.cp(&[from, "b:file"]).assert_exits(1, &format!("{from} is not a regular file"));
    }
    shares.cp(&["a:absent", "b:"]).assert_exits(1, "a:absent: there is no such file");
    assert!(shares.entries("b").is_empty());
    shares.write("file", "abc");
    shares.cp(&["-f", "file", "a:fifo"]).assert_exits(1, "a:fifo is not a regular file");
}

#[test]
fn between_two_slots_of_one_attach_the_bytes_stay_on_its_machine() {
    let shares = Shares::with(json!({"mcpServers": {"d": slot("alice")}}));
    let (fixture, relay) = (Fixture::stdio(Script::default()), TcpRelay::to(&shares.gateway));
    let servers = json!({"mcpServers": {"c": fixture.entry(), "d": fixture.entry()}});
    shares.write("servers.json", servers.to_string());
    let mut command =
        shares.gateway.attach_command("alice", &["--config", "servers.json", "--share", "local"]);
    let _attach = Attach::spawn(command.env("GREENROOM_URL", relay.url()));
    for slot in ["c", "d"] {
        shares.gateway.wait_for_state(slot, "ready");
    }
    shares.write("local/file", noise());
    shares.cp(&["c:file", "d:copy"]).assert_exits(0, "d:copy");
    shares.assert_holds("local/copy", noise());
    assert!(relay.carried() < noise().len() / 4, "{}", relay.carried());
    shares.cp(&["c:file", "b:"]).assert_exits(0, "b:file");
    assert!(relay.carried() > noise().len());
}

#[test]
fn a_slots_path_that_is_not_text_is_not_taken_for_a_local_one() {
    let shares = Shares::new();
    shares.write("a/file", "abc");
    let to: &OsStr = OsStrExt::from_bytes(b"b:caf\xe9");
    Attach::spawn(shares.command("alice", &["a:file"]).arg(to)).assert_exits(2, "must be UTF-8");
}
