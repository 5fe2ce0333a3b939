//! Tests that every file that the config is made of is watched, however it is saved.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Save {
    InPlace,
    ByRenaming,
    /// The file is a link into a linked folder, and that link is swapped, as Kubernetes does.
    BySwappingALink,
}

impl Save {
    fn write(self, gateway: &Gateway, name: &str, text: &str, edition: &str) {
        match self {
            Self::InPlace => fs::write(gateway.path(name), text).unwrap(),
            Self::ByRenaming => gateway.write(name, text),
            Self::BySwappingALink => {
                gateway.write(&format!("{edition}/{name}"), text);
                symlink(edition, gateway.path("next")).unwrap();
                fs::rename(gateway.path("next"), gateway.path("current")).unwrap();
                if !gateway.path(name).exists() {
                    symlink(format!("current/{name}"), gateway.path(name)).unwrap();
                }
            }
        }
    }
}

fn wait_for_edition(fixture: &Fixture, edition: &str) {
    eventually(&format!("the server starts as {edition}"), || {
        fixture.starts().last().is_some_and(|start| start.env["EDITION"] == edition)
    });
}

#[test]
fn a_change_to_any_file_is_picked_up() {
    let files = ["greenroom.yaml", "included.json", "gateway.env", "server.env", "secret"];
    for save in [Save::InPlace, Save::ByRenaming, Save::BySwappingALink] {
        each(files.map(|file| (file, save)), |(file, save)| {
            let fixture = Fixture::stdio(Script::default());
            let with_edition =
                |value: &str| only(fixture.entry().with(json!({"env": {"EDITION": value}})));
            let text = |edition: &str| match file {
                "greenroom.yaml" | "included.json" => with_edition(edition).to_string(),
                "secret" => format!("{edition}\n"),
                _ => format!("EDITION={edition}\n"),
            };
            let config = match file {
                "included.json" => Some(json!({"include": [file]})),
                "gateway.env" => Some(with_edition("${EDITION}").with(json!({"envFile": file}))),
                "server.env" => Some(only(fixture.entry().with(json!({"envFile": file})))),
                "secret" => Some(with_edition("${file:secret}")),
                _ => None,
            };
            let mut gateway = Gateway::prepare();
            config.inspect(|config| gateway.write_config(config));
            save.write(&gateway, file, &text("one"), "one");
            gateway.launch();
            wait_for_edition(&fixture, "one");
            save.write(&gateway, file, &text("two"), "two");
            wait_for_edition(&fixture, "two");
        });
    }
}

#[test]
fn a_bad_file_is_logged_and_watched_until_its_cause_is_gone() {
    let fixture = Fixture::stdio(Script::default());
    let config = |edition| only(fixture.entry().with(json!({"env": {"EDITION": edition}})));
    let gateway = Gateway::ready(config("one"));
    gateway.write_config(&config("${file:forgotten-secret}"));
    eventually("the fault is logged", || gateway.log().contains("forgotten-secret"));
    gateway.client(Kind::Bare).assert_echoes("fx_echo");
    assert_eq!(fixture.starts().len(), 1);

    gateway.write("forgotten-secret", "two");
    wait_for_edition(&fixture, "two");
}

#[test]
fn sighup_reloads() {
    let gateway = Gateway::start(json!({}));
    gateway.write_config(&json!({"misspelt": true}));
    let reports = || gateway.log().matches("misspelt").count();
    // The watcher reports a change once, so a second report is the signal's.
    let once = eventually("the watcher reports the fault", || Some(reports()).filter(|n| *n > 0));
    gateway.signal(Signal::HUP);
    eventually("the file is read again", || reports() > once);
    gateway.keyless().get("/readyz").assert_status(200);
}
