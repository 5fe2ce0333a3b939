//! Tests that the operator is told what confines a server, what undoes that, and what to do when it is in
//! the way.

use std::os::unix::net::UnixListener;

use super::*;

fn status(setup: &Setup, name: &[&str]) -> String {
    let mut command = setup.gateway.command(&["status", "--url", &setup.gateway.url()]);
    let ran = command.args(name).env("GREENROOM_KEY", setup.gateway.admin_key()).output().unwrap();
    String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap()
}

#[test]
fn status_names_the_mechanisms_and_the_folders_that_take_no_new_files() {
    each(Machine::all(), |machine| {
        let setup = Setup::ready(machine, json!({}));
        let mechanisms = match machine {
            Machine::NoNamespaces => "landlock, seccomp",
            Machine::NoLandlock => "namespace, seccomp",
            _ => "namespace, landlock, seccomp",
        };
        let printed = status(&setup, &["fx"]);
        assert!(printed.contains(&format!("confined by: {mechanisms}\n")), "{printed}");
        let closed = setup.gateway.server("fx")["sandbox"]["noNewFilesIn"].take();
        let is_closed = closed.as_array().unwrap().contains(&json!(setup.gateway.dir()));
        assert_eq!(is_closed, machine == Machine::NoNamespaces, "{closed}");
        assert_eq!(setup.run("touch new").is_err(), is_closed);
    });
}

#[test]
fn a_docker_socket_is_said_to_undo_the_sandbox_unless_the_server_is_narrowed() {
    on_each(Machine::with_namespaces().into_iter().take(2).collect(), |machine| {
        let mut setup = Setup::new(machine);
        setup.write("run/.keep", "");
        let socket = setup.gateway.path("run/docker.sock");
        let _engine = UnixListener::bind(&socket).unwrap();
        setup.give(&socket);
        setup.gateway.set_env("DOCKER_HOST", &format!("unix://{}", socket.display()));
        let narrowed = setup.entry().with(json!({"sandbox": {"write": [setup.fixture_dir()]}}));
        setup.launch(&json!({"mcpServers": {"fx": narrowed, "usual": setup.entry()}}));
        let warning = format!("Docker socket {}, which undoes its sandbox", socket.display());
        assert!(status(&setup, &["usual"]).contains(&warning));
        assert!(!status(&setup, &["fx"]).contains(&warning));
        setup.assert_cannot("test -S run/docker.sock");
    });
}

#[test]
fn without_namespaces_the_secret_wins_and_the_advice_says_what_to_move() {
    each([Machine::NoNamespaces], |machine| {
        let mut setup = Setup::new(machine);
        setup.write("docs/a", "text");
        setup.launch(&json!({"mcpServers": {"fx": setup.entry_on_config_folder()}}));
        setup.assert_can("ls && cat docs/a > docs/b && mkdir ~/.npm/_npx");
        setup.assert_cannot("touch new");
        let (data, config) = (setup.gateway.data_dir(), setup.gateway.path("greenroom.yaml"));
        let advice = format!("Move {}, {} out of it", data.display(), config.display());
        let printed = status(&setup, &[]);
        assert!(printed.contains(&advice), "{printed}");
    });
}

#[test]
fn a_server_that_the_sandbox_stops_from_starting_gets_advice() {
    each(Machine::all(), |machine| {
        let setup = &mut Setup::new(machine);
        setup.write(
            "greenroom.yaml",
            r#"{"mcpServers": {"fx": {"command": "cat", "args": ["greenroom.yaml"]}}}"#,
        );
        setup.gateway.launch();
        setup.gateway.wait_for_server("fx", |it| {
            it["advice"].as_str().is_some_and(|it| it.contains("Its sandbox"))
        });
    });
}

#[test]
fn where_the_kernel_cannot_confine_a_server_it_does_not_start() {
    each(
        [(Machine::Neither, json!({})), (Machine::NoLandlock, json!({"read": []}))],
        |(machine, sandbox)| {
            let mut setup = Setup::new(machine);
            let entry = setup.entry().with(json!({"sandbox": sandbox}));
            setup.write("greenroom.yaml", &json!({"mcpServers": {"fx": entry}}).to_string());
            setup.gateway.launch();
            let server = setup.gateway.wait_for_state("fx", "failed");
            assert!(server["lastError"].as_str().unwrap().contains("Landlock"), "{server}");
            assert!(server["advice"].as_str().unwrap().contains("`sandbox: false`"), "{server}");
            assert!(status(&setup, &[]).contains("  unavailable\n"));
            assert_eq!(setup.fixture.starts(), []);
        },
    );
}
