//! Tests `greenroom approve`.

use std::io::Write;

use super::*;
use crate::approval::{config, fixture, reword};

#[test]
fn a_script_is_shown_the_difference_and_approves_it_only_with_yes() {
    let fixture = fixture();
    let gateway = Gateway::ready(config(fixture.entry()));
    let approve = |flags: &[&str]| {
        run(gateway.admin_command(&[&["approve", "fx"], flags].concat()).stdin(Stdio::null()))
            .exits(0)
    };
    approve(&[]).prints("Nothing of fx is withheld.");
    reword(&gateway, &fixture, "Reads\u{200b}");
    gateway.cli(&["status"]).prints("1 change; review with `greenroom approve fx`");
    assert_eq!(approve(&["--dry-run", "--json"]).json()["approved"], false);
    run(gateway.admin_command(&["approve", "fx"]).stdin(Stdio::null())).exits(1).complains("--yes");
    assert_eq!(gateway.server("fx")["withheld"], 1);
    approve(&["--yes"])
        .prints("tool read (changed)")
        .prints(r#"+   "description": "Reads\u{200b}","#)
        .prints("Approved 1 change to fx.");
    reword(&gateway, &fixture, "Reads again");
    assert_eq!(approve(&["--json", "--yes"]).json()["changes"][0]["tool"], "read");
    assert_eq!(gateway.server("fx")["withheld"], 0);
    gateway.cli(&["approve", "nobody"]).exits(5);
}

#[test]
fn a_terminal_is_asked_and_a_yes_covers_only_what_it_was_shown() {
    let fixture = fixture();
    let gateway = Gateway::ready(config(fixture.entry()));
    reword(&gateway, &fixture, "Reads more");
    let ask = || {
        let program = env!("CARGO_BIN_EXE_greenroom");
        let mut command = Command::new("script");
        command.args(["-qefc", r#""$PROGRAM" approve fx"#, "/dev/null"]).stdin(Stdio::piped());
        command.current_dir(gateway.dir()).env("SHELL", "/bin/sh").env("PROGRAM", program);
        command.env("GREENROOM_URL", gateway.url()).env("GREENROOM_KEY", gateway.admin_key());
        let asking = Running::new(&mut command);
        asking.wait_for("[y/N]");
        asking
    };
    let answer = |mut asking: Running, line: &str| {
        writeln!(asking.process.stdin.as_mut().unwrap(), "{line}").unwrap();
        asking.finish()
    };
    answer(ask(), "").exits(1).prints("nothing was approved");
    let asking = ask();
    reword(&gateway, &fixture, "Something else");
    answer(asking, "y").exits(1).prints("has changed since it was shown");
    answer(ask(), "y").exits(0).prints("Approved 1 change to fx.");
}
