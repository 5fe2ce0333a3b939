//! Tests what reaches a terminal or a pipe.

use super::*;

const HOSTILE: &str = "a\x1b]0;title\x07\u{9b}2J\u{202e}\rb";

#[test]
fn text_from_servers_and_users_cannot_act_on_a_terminal() {
    let described = tool("t").with(json!({"description": HOSTILE}));
    let fixture = Fixture::stdio(Script { tools: Some(vec![described]), ..Script::default() });
    let gateway = Gateway::ready(json!({
        "mcpServers": {"fx": fixture.entry(), HOSTILE: fixture.entry()},
        "users": [{"name": HOSTILE, "admin": true, "apiKey": key_of("odd")}],
    }));
    let text = json!({"text": HOSTILE}).to_string();
    let error = json!(Fault::Error { code: 1, message: HOSTILE.into() }).to_string();
    gateway.cli_as("odd", &["call", "fx_stderr", &text]).exits(0);
    eventually("it is logged", || gateway.cli(&["logs", "fx"]).out.contains("title"));
    let commands: [&[&str]; 10] = [
        &["status"],
        &["restart", HOSTILE],
        &["logs", "fx"],
        &["usage"],
        &["usage", "--month"],
        &["tools"],
        &["tools", "fx_t"],
        &["call", "fx_echo", &text],
        &["call", "fx_fault", &error],
        &["doctor"],
    ];
    let variants =
        commands.iter().flat_map(|args| [args.to_vec(), [args, &["--json"][..]].concat()]);
    for args in variants.chain([vec!["usage", "--csv"], vec!["check"]]) {
        let ran = run(gateway.admin_command(&args).env("CLICOLOR_FORCE", "1"));
        let shown = (ran.out + &ran.err).replace("\r\n", "\n");
        let is_inert =
            !shown.contains("\x1b]") && !shown.contains(['\x07', '\u{9b}', '\u{202e}', '\r']);
        assert!(shown.contains("title") && is_inert, "{args:?}: {shown:?}");
    }
    let exact = gateway.cli(&["call", "fx_echo", &text, "--json"]).json();
    assert_eq!(exact["content"][0]["text"], HOSTILE);
}

#[test]
fn columns_line_up_past_wide_and_combining_characters() {
    let entry = json!({"command": "true", "start": "lazy"});
    let servers = json!({"abcdefgh": entry, "検索": entry, "e\u{301}": entry, "🚀": entry});
    let status = Gateway::ready(json!({"mcpServers": servers})).cli(&["status"]).exits(0);
    assert!(!status.out.contains('\x1b'));
    for start in [
        "SERVER    STATE",
        "abcdefgh  idle",
        "検索      idle",
        "e\u{301}         idle",
        "🚀        idle",
    ] {
        assert!(status.out.lines().any(|line| line.starts_with(start)), "{}", status.out);
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    for line in ["status", "status --json", "logs fx -f", "tools", "usage --csv", "completions zsh"]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let args: Vec<_> = line.split(' ').collect();
        let output = gateway.admin_command(&args).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()), "{line}");
    }
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(
        gateway.admin_command(&["logs", "absent"]).stderr(closed).status().unwrap().code(),
        Some(5)
    );
}

/// util-linux's `script` lends the command a terminal.
#[test]
fn a_long_wait_shows_a_progress_line_on_a_terminal() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let arguments = r#"{"steps": 2, "text": "digging", "endGate": "go"}"#;
    let line = shlex::try_join([env!("CARGO_BIN_EXE_greenroom"), "call", "fx_progress", arguments]);
    let mut script = Command::new("script");
    script.args(["-qec", &line.unwrap(), "/dev/null"]).stdin(Stdio::piped()).env("TERM", "xterm");
    script.env("GREENROOM_URL", gateway.url()).env("GREENROOM_KEY", gateway.admin_key());
    let call = Running::new(script.env("no_proxy", "*"));
    call.wait_for("Calling fx_progress: 2/2 digging (");
    fixture.open_gate("go");
    assert!(call.finish().exits(0).out.ends_with("\r\x1b[Kdigging\r\n"));
}

#[test]
fn bash_completes_commands_and_their_values() {
    let machine = Machine::new(json!({}));
    let script = machine.run(&["completions", "bash"]).exits(0).out;
    let ask = "COMP_WORDS=(greenroom connect cl); COMP_CWORD=2; _greenroom greenroom cl connect";
    machine.gateway.write("try.bash", &format!("{script}\n{ask}; echo \"${{COMPREPLY[*]}}\""));
    let completed = run(Command::new("bash").arg(machine.gateway.path("try.bash")));
    assert_eq!(completed.out, "claude-code claude-desktop\n");
    machine.run(&["completions", "fish"]).exits(0).prints("restart");
}
