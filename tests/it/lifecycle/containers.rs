//! Tests servers run by `docker run` or `podman run`. The engine is a script, `engine.sh`, not a real one.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;

const ENGINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/lifecycle/engine.sh");

/// Returns a gateway, not yet launched, whose server `fx` is the fixture in a container.
fn prepare(engine: &str, options: &[&str], fixture: &Fixture) -> Gateway {
    let mut gateway = Gateway::prepare();
    let [bin, containers] = ["bin", "containers"].map(|name| gateway.path(name));
    [&bin, &containers].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    symlink(ENGINE, bin.join(engine)).unwrap();
    gateway.set_env("PATH", &format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
    gateway.set_env("DOCKER_HOST", &format!("unix://{}", containers.display()));
    let program = Fixture::program().display().to_string();
    let run = [&["run", "-i", "--rm"], options, &["image", &program]].concat();
    let args: Vec<String> = run.into_iter().map(String::from).chain(fixture.args()).collect();
    gateway.write_config(&only(json!({"command": engine, "args": args})));
    gateway
}

fn launched(engine: &str, options: &[&str], fixture: &Fixture) -> Gateway {
    let mut gateway = prepare(engine, options, fixture);
    gateway.launch();
    gateway.wait_until_ready();
    gateway
}

fn containers(gateway: &Gateway) -> Vec<String> {
    let entries = fs::read_dir(gateway.path("containers")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_container_is_named_and_is_removed_when_its_instance_ends() {
    each(["docker", "podman"], |engine| {
        let fixture = Fixture::stdio(stubborn());
        let mut gateway = launched(engine, &[], &fixture);
        let first = containers(&gateway).remove(0);
        assert!(first.starts_with("greenroom-"), "{first}");

        order(&gateway, "restart").send().ok();
        eventually("the first container is gone", || !containers(&gateway).contains(&first));
        gateway.client(Kind::Bare).assert_echoes("fx_echo");

        gateway.stop(Signal::TERM);
        assert_eq!(containers(&gateway), Vec::<String>::new());
        wait_for_running(&fixture, 0);
    });
}

#[test]
fn a_container_with_a_fixed_name_is_gone_before_its_replacement_starts() {
    let fixture = Fixture::stdio(stubborn());
    let gateway = launched("docker", &["--name", "db"], &fixture);
    order(&gateway, "restart").send().ok();
    assert_eq!(containers(&gateway), ["db"]);
    wait_for_running(&fixture, 1);
    assert!(!gateway.log().contains("failed to start"), "{}", gateway.log());
}

#[test]
fn a_container_does_not_outlive_a_killed_gateway() {
    let fixture = Fixture::stdio(stubborn());
    let mut gateway = launched("docker", &[], &fixture);
    gateway.stop(Signal::KILL);
    eventually("the container is removed", || containers(&gateway).is_empty());
    wait_for_running(&fixture, 0);
}

#[test]
fn a_container_whose_launcher_was_killed_too_is_removed_by_the_next_gateway() {
    each([&[][..], &["--name", "db"]], |options| {
        let fixture = Fixture::stdio(stubborn());
        let mut gateway = prepare("docker", options, &fixture);
        // A real engine is in no sandbox, and so can signal any container.
        let text = fs::read_to_string(gateway.path("greenroom.yaml")).unwrap();
        let config: Value = serde_json::from_str(&text).unwrap();
        gateway.write_config(&config.with(only(json!({"sandbox": false}))));
        gateway.launch();
        gateway.wait_until_ready();
        let left = fixture.running()[0];
        gateway.kill_with_launcher("fx");
        assert!(fixture.is_alive(left));

        gateway.launch();
        assert_eq!(gateway.wait_for_state("fx", "ready")["restarts"], 0);
        eventually("the old container is gone", || !fixture.is_alive(left));
        assert_eq!(containers(&gateway).len(), 1);
    });
}

#[test]
fn somebody_elses_container_of_the_same_name_is_left_alone() {
    let fixture = Fixture::stdio(Script::default());
    let mut gateway = prepare("docker", &["--name", "db"], &fixture);
    fs::create_dir(gateway.path("containers/db")).unwrap();
    gateway.launch();
    gateway.wait_for_server("fx", |server| server["restarts"].as_u64() >= Some(2));
    assert_eq!(containers(&gateway), ["db"]);
}

#[test]
fn a_child_is_told_where_the_engine_is() {
    let variables = [("DOCKER_HOST", "unix:///nowhere.sock"), ("XDG_RUNTIME_DIR", "/nowhere")];
    let fixture = Fixture::stdio(Script::default());
    let mut gateway = Gateway::prepare();
    variables.iter().for_each(|(name, value)| gateway.set_env(name, value));
    gateway.write_config(&only(fixture.entry()));
    gateway.launch();
    gateway.wait_until_ready();
    let env = &fixture.starts()[0].env;
    assert_eq!(variables.map(|(name, _)| (name, env[name].as_str())), variables);
}
