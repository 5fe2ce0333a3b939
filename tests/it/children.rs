//! Tests what a child process is given, and that none outlives the gateway.

use std::path::Path;

use crate::support::*;

fn launched_with_secret(entry: Value) -> Gateway {
    let mut gateway = Gateway::prepare();
    gateway.set_env("DATABASE_PASSWORD", "for the gateway alone");
    gateway.set_env("FILES_TOKEN", "for this server");
    gateway.set_env("LANG", "C.UTF-8");
    gateway.write("work/.keep", "");
    gateway.write_config(&json!({"mcpServers": {"fx": entry}}));
    gateway.launch();
    gateway.wait_until_ready();
    gateway
}

#[test]
fn a_child_gets_its_own_env_and_harmless_variables_but_no_secrets() {
    let fixture = Fixture::stdio(Script::default());
    let env = json!({"env": {"TOKEN": "${FILES_TOKEN}", "PORT": 8080}});
    let gateway = launched_with_secret(fixture.entry().with(env));
    let env = &fixture.starts()[0].env;
    assert_eq!([&env["TOKEN"], &env["PORT"], &env["LANG"]], ["for this server", "8080", "C.UTF-8"]);
    assert_eq!(env["PATH"], std::env::var("PATH").unwrap());
    assert_eq!(Path::new(&env["HOME"]), gateway.dir());
    assert!(!env.contains_key("DATABASE_PASSWORD") && !env.contains_key("FILES_TOKEN"), "{env:?}");
    assert!(!env.values().any(|value| value.contains(&gateway.admin_key())));
}

#[test]
fn inherit_env_passes_everything() {
    let fixture = Fixture::stdio(Script::default());
    let _gateway = launched_with_secret(fixture.entry().with(json!({"inheritEnv": true})));
    assert_eq!(fixture.starts()[0].env["DATABASE_PASSWORD"], "for the gateway alone");
}

#[test]
fn a_child_starts_in_the_configs_folder_or_in_its_cwd() {
    each([(json!({}), ""), (json!({"cwd": "work"}), "work")], |(more, folder)| {
        let fixture = Fixture::stdio(Script::default());
        let gateway = launched_with_secret(fixture.entry().with(more));
        assert_eq!(
            Path::new(&fixture.starts()[0].cwd),
            gateway.path(folder).canonicalize().unwrap()
        );
    });
}

#[test]
fn arguments_arrive_as_written_with_no_shell_between() {
    let fixture = Fixture::stdio(Script::default());
    let awkward = ["two words", "", "$HOME; echo *", "\"quoted\""].map(String::from);
    let args = [fixture.args(), awkward.to_vec()].concat();
    let _gateway = launched_with_secret(fixture.entry().with(json!({"args": args})));
    assert_eq!(fixture.starts()[0].args[1..], args);
}

#[test]
fn no_child_or_grandchild_outlives_the_gateway() {
    each([Signal::TERM, Signal::INT], |signal| {
        let parent = || Script::default().quirk(Quirk::Grandchild);
        let stubborn = || parent().quirk(Quirk::IgnoresClosedStdin).quirk(Quirk::IgnoresSigterm);
        let starting = Script { start_gate: Some("never".into()), ..stubborn() };
        let fixtures = [parent(), stubborn(), stubborn(), starting].map(Fixture::stdio);
        let [polite, stubborn, wrapped, starting] = &fixtures;
        // Like `npx`, this shell stays between the gateway and the real server.
        let script = json!(["-c", "\"$@\"; exit", "sh", Fixture::program()]);
        let args = [serde_json::from_value(script).unwrap(), wrapped.args()].concat();
        let mut gateway = Gateway::start(json!({"mcpServers": {
            "polite": polite.entry(),
            "stubborn": stubborn.entry(),
            "wrapped": {"command": "sh", "args": args},
            "starting": starting.entry(),
        }}));
        for name in ["polite", "stubborn", "wrapped"] {
            gateway.wait_for_state(name, "ready");
        }
        let alive = || {
            fixtures
                .iter()
                .flat_map(|it| [it.running(), it.running_grandchildren()].concat())
                .count()
        };
        eventually("all eight processes run", || alive() == 8);

        assert!(gateway.stop(signal).success());
        // SIGKILL takes a moment to land. Nothing else would ever end these processes.
        eventually("they are all gone", || alive() == 0);
    });
}

#[test]
fn a_child_is_asked_before_it_is_forced() {
    let fixture = Fixture::stdio(Script::default().quirk(Quirk::IgnoresClosedStdin));
    Gateway::serving(&fixture).stop(Signal::TERM);
    let events = fixture.events();
    assert_eq!(
        events[events.len() - 3..],
        [Event::StdinClosed, Event::Sigterm, Event::Exited { status: 0 }]
    );
}
