//! Tests `logs`.

use super::*;

fn say(machine: &Machine, text: &str) {
    machine.run(&["call", "fx_stderr", &json!({"text": text}).to_string()]).exits(0);
}

#[test]
fn following_shows_each_line_once_through_restarts_of_server_and_gateway() {
    let fixture = Fixture::stdio(Script::default());
    let mut machine = Machine::new(json!({"mcpServers": {"fx": fixture.entry()}}));
    machine.serve(&[]);
    say(&machine, "first words");
    let follower = Running::new(&mut machine.gateway.command(&["logs", "fx", "-f", "--json"]));
    follower.wait_for("first words");

    machine.run(&["restart", "fx"]).exits(0);
    say(&machine, "second words");
    follower.wait_for("second words");

    machine.halt();
    eventually("it notices", || follower.so_far().err.contains("does not answer"));
    machine.serve(&[]);
    say(&machine, "third words");
    follower.wait_for("third words");

    let out = follower.so_far().out;
    let lines = out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let said = lines.filter(|line| line["source"] == "stderr").map(|mut line| line["text"].take());
    assert_eq!(said.collect::<Vec<_>>(), ["first words", "second words", "third words"]);
}

#[test]
fn the_last_lines_can_be_asked_for() {
    let fixture = Fixture::stdio(Script::default());
    let mut machine = Machine::new(json!({"mcpServers": {"fx": fixture.entry()}}));
    machine.serve(&[]);
    say(&machine, "one\ntwo");
    let all = eventually("both are kept", || {
        Some(machine.run(&["logs", "fx"])).filter(|all| all.out.contains("stderr  two"))
    });
    all.prints("gateway ready");
    let last = machine.run(&["logs", "fx", "-n", "1", "--json"]).exits(0).json();
    assert_eq!((&last["lines"][0]["text"], &last["lines"][1]), (&json!("two"), &Value::Null));
}
