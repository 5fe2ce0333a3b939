//! Tests `connect`.

use super::*;

const CLIENTS: [&str; 7] =
    ["claude-code", "claude-desktop", "cursor", "vscode", "codex", "gemini-cli", "opencode"];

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
    assert_eq!(
        words,
        [&expected[..], &["--header", "Authorization: Bearer ${GREENROOM_KEY}"]].concat()
    );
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

/// Returns the variables that a shell has after Claude Code's settings, less their common prefix.
fn claude_variables(machine: &Machine, arguments: &[&str]) -> Vec<String> {
    let ran = machine.run(&[&["connect", "claude-code"], arguments].concat());
    let settings = ran.exits(0).prints("claude mcp add").out;
    let script = format!("claude() {{ :; }}\n{settings}\nenv | sed -n s/^ANTHROPIC_//p | sort");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).env_clear().env("PATH", "/usr/bin:/bin").env("GREENROOM_KEY", "k");
    run(&mut shell).out.lines().map(String::from).collect()
}

/// Returns a provider that nothing calls, with these models.
fn listing(kind: &str, models: &[&str]) -> Value {
    json!({"type": kind, "baseUrl": "https://llm.example.com", "models": models})
}

#[test]
fn claude_codes_own_names_lead_to_models_of_one_provider_though_this_shell_lacks_its_key() {
    let key = json!({"apiKey": "${PROVIDER_KEY}"});
    let machine = Machine::new(json!({"providers": {
        "a": listing("openai", &["it's-$small"]),
        "b": listing("anthropic", &["big", "haiku-1", "sonnet-1"]).with(key),
    }}));
    let expected = [
        "AUTH_TOKEN=k",
        &format!("BASE_URL=http://{}", machine.port.address()),
        "DEFAULT_FABLE_MODEL=b/big",
        "DEFAULT_HAIKU_MODEL=b/haiku-1",
        "DEFAULT_OPUS_MODEL=b/big",
        "DEFAULT_SONNET_MODEL=b/sonnet-1",
        "MODEL=b/big",
    ];
    assert_eq!(claude_variables(&machine, &[]), expected);
    let other = claude_variables(&machine, &["--model", "a/it's-$small"]);
    assert_eq!(other.iter().filter(|line| line.ends_with("MODEL=a/it's-$small")).count(), 5);
}

#[test]
fn codex_gets_the_responses_api_and_keeps_its_default_model_at_its_own_vendor() {
    let machine = Machine::new(json!({
        "publicUrl": "https://gw.example.com/team",
        "providers": {"p": {"type": "openai"}},
        "modelAliases": {"smart": ["p/gpt-5"]},
    }));
    let settings = "model_provider = \"greenroom\"\nmodel_providers.greenroom = { name = \"Greenroom\", \
                    base_url = \"https://gw.example.com/team/v1\", env_key = \"GREENROOM_KEY\", \
                    wire_api = \"responses\" }\n\n[mcp_servers.greenroom]\n";
    let plain = machine.run(&["connect", "codex"]).exits(0).out;
    assert!(plain.starts_with(settings), "{plain}");
    let chosen = machine.run(&["connect", "codex", "--model", "smart"]).exits(0).out;
    assert_eq!(chosen, format!("model = \"smart\"\n{plain}"));
    assert!(claude_variables(&machine, &[]).contains(&"MODEL=smart".into()));
    machine.run(&["connect", "cursor", "--model", "smart"]).exits(2);
}

#[test]
fn only_a_model_that_can_work_is_named() {
    let machine = Machine::new(json!({
        "providers": {"p": listing("openai", &["text-embedding-3-small", "tts-1", "qwen3:latest", "gpt-5"])},
        "modelAliases": {"search": ["p/text-embedding-3-small"]},
    }));
    machine.run(&["connect", "codex"]).exits(0).prints("model = \"p/qwen3:latest\"");
    let opencode = machine.run(&["connect", "opencode"]).exits(0).json();
    let models = opencode["provider"]["greenroom"]["models"].as_object().unwrap();
    let mut reads_media: Vec<_> =
        models.iter().map(|(name, it)| (name.as_str(), it["modalities"].is_object())).collect();
    reads_media.sort_unstable();
    assert_eq!(reads_media, [("p/gpt-5", true), ("p/qwen3:latest", false)]);
    for (model, code) in
        [("gpt-5", 0), ("p/qwen3", 0), ("p/gpt-6", 5), ("sonnet", 5), ("p/tts-1", 2), ("search", 2)]
    {
        machine.run(&["connect", "gemini-cli", "--model", model]).exits(code);
    }
}

#[test]
fn an_agents_default_model_is_not_sent_to_a_server_that_may_lack_it() {
    let local = json!({"type": "openai", "baseUrl": "https://llm.example.com"});
    let machine = Machine::new(json!({"providers": {"local": local}}));
    for agent in ["claude-code", "codex", "gemini-cli", "opencode"] {
        let ran = machine.run(&["connect", agent]).exits(0).complains("Add `--model");
        assert!(!ran.out.to_lowercase().contains("model"), "{}", ran.out);
        machine.run(&["connect", agent, "--model", "local/qwen3"]).exits(0).prints("local/qwen3");
    }
}
