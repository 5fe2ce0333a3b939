//! Tests `connect`.

use super::*;

const CLIENTS: [&str; 5] = ["claude-code", "claude-desktop", "cursor", "vscode", "codex"];

#[test]
fn every_snippet_has_the_public_url_and_no_key() {
    let mut machine = Machine::new(json!({"publicUrl": "https://gw.example.com/team/"}));
    machine.serve(&[]);
    let admin_key = machine.gateway.admin_key();
    for client in CLIENTS {
        let ran =
            run(machine.gateway.command(&["connect", client]).env("GREENROOM_KEY", &admin_key));
        let ran = ran.exits(0).prints("https://gw.example.com/team/mcp");
        assert!(!(ran.out + &ran.err).contains(&admin_key));
    }
    let codex = machine.run(&["connect", "codex", "--json"]).json();
    let toml = "[mcp_servers.greenroom]\nurl = \"https://gw.example.com/team/mcp\"\n\
                bearer_token_env_var = \"GREENROOM_KEY\"";
    assert_eq!(codex["snippet"], toml);
    machine.run(&["connect", "cursor", "--server", "absent"]).exits(5);
}

/// A gateway reads these clients' files as the clients do, so it can stand in for them.
#[test]
fn the_snippets_for_editors_lead_to_the_gateway() {
    let (fixture, name) = (Fixture::stdio(Script::default()), "it's \"my\" ${server}/é");
    let gateway = Gateway::ready(json!({"mcpServers": {name: fixture.entry()}}));
    for client in ["cursor", "vscode"] {
        let snippet =
            gateway.cli(&["connect", client, "--server", name, "--name", "team"]).exits(0);
        let mut editor = Gateway::prepare();
        editor.write_config(&snippet.complains("only on the gateway's machine").json());
        editor.set_env("GREENROOM_KEY", &gateway.admin_key());
        editor.launch();
        editor.cli(&["call", "team_echo", r#"{"text": "hi"}"#]).exits(0).prints("hi");
    }
}

#[test]
fn the_command_for_claude_code_survives_a_shell() {
    let machine = Machine::new(json!({}));
    let url = "http://alice:password@[fd00::1]:7330/it's;$HOME";
    let ran = machine.run(&["connect", "claude-code", "--url", url, "--server=-a b'$(c)"]);
    let script =
        format!("claude() {{ printf '%s\\n' \"$@\"; }}\n{}", ran.complains("unencrypted").out);
    let words = run(Command::new("sh").args(["-c", &script]).env("GREENROOM_KEY", "k"));
    let url = "http://[fd00::1]:7330/it's;$HOME/mcp/-a%20b%27%24%28c%29";
    let expected = ["mcp", "add", "--transport", "http", "--scope", "user", "a-b-c", url];
    let words: Vec<_> = words.out.lines().collect();
    assert_eq!(words, [&expected[..], &["--header", "Authorization: Bearer k"]].concat());
}

#[test]
fn claude_desktop_needs_only_node_and_allows_http_only_when_it_must() {
    let machine = Machine::new(json!({}));
    for (url, plain) in [("http://gw.example.com", true), ("https://gw.example.com", false)] {
        let snippet = machine.run(&["connect", "claude-desktop", "--url", url]).exits(0).json();
        let entry = &snippet["mcpServers"]["greenroom"];
        let args: Vec<String> = serde_json::from_value(entry["args"].clone()).unwrap();
        assert_eq!(entry["command"], "npx");
        assert_eq!(args.contains(&"--allow-http".into()), plain);
        assert!(args.iter().all(|arg| !arg.contains(' ')), "{args:?}");
    }
}
