//! Tests `doctor`.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[track_caller]
fn finding<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["servers"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

#[test]
fn every_kind_of_server_is_tried_and_nothing_is_left() {
    let script = || Script::default().listing(&["a", "b"]).quirk(Quirk::Grandchild);
    let old = Fixture::stdio(script());
    let new = Fixture::scripted(Transport::Http, Era::Modern, Script::default().listing(&["a"]));
    let lazy = old.entry().with(json!({"start": "lazy"}));
    let machine = Machine::new(json!({"mcpServers": {"old": lazy, "new": new.entry()}}));
    let scratch = machine.gateway.path("tmp");
    fs::create_dir(&scratch).unwrap();

    let ran = run(machine.gateway.command(&["doctor"]).env("TMPDIR", &scratch)).exits(0);
    assert_eq!(ran.row("old")[1..6], ["ok", "stdio", "legacy", LEGACY_VERSIONS[0], "2"]);
    assert_eq!(ran.row("new")[1..6], ["ok", "http", "modern", MODERN_VERSION, "1"]);
    assert!(ran.row("old")[6].ends_with(" ms"));
    assert_eq!((old.starts().len(), old.running().len()), (1, 0));
    eventually("the grandchild is gone", || old.running_grandchildren().is_empty());
    assert!(!machine.gateway.data_dir().exists());
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
}

#[test]
fn a_server_that_needs_a_users_values_is_skipped_and_not_called_ok() {
    let who = json!({"WHO": "{user.name}"});
    let (local, remote) = (Fixture::stdio(Script::default()), Fixture::http(Script::default()));
    let machine = Machine::new(json!({"mcpServers": {
        "local": local.entry().with(json!({"env": who})),
        "remote": remote.entry().with(json!({"headers": who})),
    }}));
    let ran = machine.run(&["doctor"]).exits(0).prints("that user's own values");
    assert_eq!(["local", "remote"].map(|name| ran.row(name)[1]), ["skipped"; 2]);
}

#[test]
fn each_usual_failure_is_explained_beside_a_server_that_works() {
    let [well, unset] = [(); 2].map(|()| Fixture::stdio(Script::default()));
    let locked = Fixture::http(Script::default().fault("*", Fault::status(401)));
    let sse = Fixture::new(Transport::Sse, Era::Legacy);
    let hangs = ["-c", "echo waiting for a login >&2; exec sleep 60"];
    let leaks = ["-c", "echo bad token $TOKEN >&2; exit 1"];
    let machine = Machine::new(json!({
        "mcpServers": {
            "well": well.entry(),
            "missing": {"command": "no-such-program"},
            "unset": unset.entry().with(json!({"env": {"A": "${FIRST}", "B": "${SECOND}"}})),
            "locked": locked.entry(),
            "mistyped": {"url": sse.url, "type": "http"},
            "slow": {"command": "sh", "args": hangs, "timeouts": {"start": "2s"}},
            "dying": {"command": "sh", "args": leaks, "env": {"TOKEN": "planted-secret"}},
        },
        "users": [{"name": "alice", "admin": true, "apiKey": "${ALICE_KEY}"}],
    }));
    let ran = machine.run(&["doctor", "--json"]).exits(1);
    let ran = ran.complains("6 of 7 servers failed").complains("ALICE_KEY is not set");
    let report = ran.json();
    assert_eq!(finding(&report, "well")["result"], "ok");
    for (name, cause, step) in [
        ("missing", "no-such-program", "PATH"),
        ("unset", "SECOND is not set", "envFile"),
        ("locked", "401", "headers"),
        ("mistyped", "HTTP 40", "type"),
        ("slow", "waiting for a login", "timeouts.start"),
        ("dying", "bad token ***", ""),
    ] {
        let finding = finding(&report, name);
        let says = |key: &str, text| finding[key].as_str().is_some_and(|it| it.contains(text));
        assert!(
            says("result", "failed") && says("error", cause) && says("advice", step),
            "{finding}"
        );
    }
    assert!(unset.starts().is_empty() && !ran.out.contains("planted-secret"));
}

#[test]
fn a_missing_secret_file_or_a_variable_for_a_number_fails_only_its_own_server() {
    let fixture = Fixture::stdio(Script::default());
    let machine = Machine::new(json!({
        "publicUrl": "${PUBLIC_URL}",
        "mcpServers": {
            "well": fixture.entry(),
            "filed": fixture.entry().with(json!({"env": {"TOKEN": "${file:absent.txt}"}})),
            "timed": fixture.entry().with(json!({"idleTimeout": "${IDLE}"})),
        },
    }));
    let ran = machine.run(&["doctor"]).exits(1).complains("PUBLIC_URL is not set");
    let ran = ran.prints("absent.txt").prints("IDLE is not set");
    assert_eq!(["well", "filed", "timed"].map(|name| ran.row(name)[1]), ["ok", "failed", "failed"]);
    machine.run(&["status"]).exits(3);
    machine.run(&["connect", "cursor"]).exits(1).complains("PUBLIC_URL is not set");
    machine.run(&["check"]).exits(1);
}

#[test]
fn missing_top_level_files_are_reported_and_the_servers_still_tried() {
    let fixture = Fixture::stdio(Script::default());
    let machine = Machine::new(json!({
        "envFile": "absent.env",
        "tls": {"cert": "absent.crt", "key": "absent.key"},
        "caFile": "absent.pem",
        "include": ["absent.json"],
        "mcpServers": {"well": fixture.entry()},
    }));
    let ran = machine.run(&["doctor"]).exits(1).complains("absent.env").complains("absent.crt");
    let ran = ran.complains("absent.pem").complains("absent.json");
    assert_eq!(ran.row("well")[1], "ok");
    machine.run(&["check"]).exits(1).complains("absent.env");

    machine.configure(json!({"envFile": "absent.env", "maxNameLength": "${LENGTH}"}));
    machine.run(&["doctor"]).exits(1).complains("absent.env");
}

#[test]
fn a_running_gateway_keeps_its_servers_and_its_containers() {
    let [plain, alone, boxed] = [(); 3].map(|()| Fixture::stdio(Script::default()));
    let locking = Fixture::stdio(Script::default().quirk(Quirk::HoldsLock));
    let mut machine = Machine::new(json!({"mcpServers": {
        "plain": plain.entry(),
        "locking": locking.entry(),
        "alone": alone.entry().with(json!({"restartMode": "stop-first"})),
        "boxed": {"command": "./docker", "args": ["run", "-i", "--name", "db", "image"]},
    }}));
    let program = Fixture::program().display().to_string();
    let server =
        shlex::try_join([program].iter().chain(&boxed.args()).map(String::as_str)).unwrap();
    let engine = format!("#!/bin/sh\necho $1 >> \"$0.log\"\n[ $1 = run ] && exec {server}\n");
    machine.gateway.write("docker", &engine);
    fs::set_permissions(machine.gateway.path("docker"), fs::Permissions::from_mode(0o755)).unwrap();
    machine.serve(&[]);
    let names = ["plain", "locking", "alone", "boxed"];
    names.into_iter().for_each(|name| machine.wait_for_state(name, "ready"));
    let running = || [&plain, &locking, &alone, &boxed].map(Fixture::running);
    let before = running();

    let ran = machine.run(&["doctor"]).exits(1).prints("image is not pinned");
    let results = names.map(|name| ran.row(name)[1]);
    assert_eq!(results, ["ok", "failed", "skipped", "skipped"]);
    assert!(!ran.prints("two copies cannot run at once").out.contains("not the gateway's"));
    assert_eq!((running(), alone.starts().len()), (before, 1));
    assert_eq!(fs::read_to_string(machine.gateway.path("docker.log")).unwrap(), "run\n");

    let service = machine.service.as_ref().unwrap().process.id();
    signal(service, Signal::STOP);
    let beside_a_hung_gateway = machine.run(&["doctor", "--timeout", "200ms"]);
    signal(service, Signal::CONT);
    assert_eq!(beside_a_hung_gateway.row("alone")[1], "skipped");

    machine.halt();
    assert_eq!(machine.run(&["doctor"]).exits(0).row("alone")[1], "ok");
}

#[test]
fn an_environment_unlike_the_services_is_pointed_out() {
    let mut machine = Machine::new(json!({}));
    machine.serve(&[("PATH", "/opt/service/bin")]);
    machine
        .run(&["doctor"])
        .exits(0)
        .prints("PATH is not the gateway's")
        .prints("/opt/service/bin");
}

#[test]
fn a_user_unlike_the_services_is_pointed_out() {
    let machine = Machine::new(json!({}));
    let theirs = machine.gateway.data_dir();
    fs::create_dir(&theirs).unwrap();
    assert!(!machine.run(&["doctor"]).exits(0).out.contains("runs as user"));
    // Only root can give a folder away, and to everyone else root is another user.
    let given_away = std::os::unix::fs::chown(&theirs, Some(4242), None).is_ok();
    let (folder, owner) = if given_away { ("data", 4242) } else { ("/", 0) };
    machine.run(&["doctor", "--data-dir", folder]).prints(&format!("sudo -u '#{owner}'"));
}

#[test]
fn an_interrupted_doctor_ends_what_it_started() {
    let stuck = Script::default().fault("*", Fault::Hang).quirk(Quirk::IgnoresClosedStdin);
    let fixture = Fixture::stdio(stuck);
    let machine = Machine::new(json!({"mcpServers": {"fx": fixture.entry()}}));
    let doctor = Running::new(&mut machine.gateway.command(&["doctor"]));
    fixture.wait_for(1, "server/discover");
    signal(doctor.process.id(), Signal::INT);
    doctor.finish().exits(130);
    assert!(fixture.running().is_empty());
}
