//! Tests the config reader, and the commands that need no running gateway.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

/// This stands wherever a secret could, so that each test can see that it is never shown.
const SECRET: &str = "hunter2secret4you";

/// A folder that is both the working directory and the home of the commands run in it.
struct Home(TempDir);

#[derive(Debug)]
struct Run {
    success: bool,
    stdout: String,
    stderr: String,
}

impl Home {
    fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    fn with(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a new folder");
        fs::write(path, text).expect("a new file");
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).expect("a file")
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_greenroom"));
        command.args(args).current_dir(&self.0).env_clear();
        command.env("HOME", self.0.path()).env("TOKEN", SECRET);
        command
    }

    fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut self.command(args))
    }
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().expect("the binary runs");
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!stdout.contains(SECRET) && !stderr.contains(SECRET), "{stdout}{stderr}");
        Self { success: output.status.success(), stdout, stderr }
    }

    #[track_caller]
    fn passed_with(&self, summary: &str) {
        assert!(self.success && self.stdout.contains(summary), "no {summary:?} in {self:#?}");
    }

    #[track_caller]
    fn failed_at(&self, place: &str, cause: &str) {
        let found = self.stderr.split_once(&format!("/{place}: "));
        let named = found.is_some_and(|(_, rest)| rest.contains(cause));
        assert!(!self.success && named, "no {place:?} and {cause:?} in {self:#?}");
    }
}

fn check(text: impl AsRef<[u8]>) -> Run {
    Home::new().with("greenroom.yaml", text).run(&["check"])
}

/// Checks the errors for several configs. Each fault is on the last line of its text.
#[track_caller]
fn assert_faults(preamble: &str, faults: &[(&str, &str)]) {
    for (fault, cause) in faults {
        let text = format!("{preamble}\n{}", fault.replace("SECRET", SECRET));
        check(&text).failed_at(&format!("greenroom.yaml:{}", text.lines().count()), cause);
    }
}

#[test]
fn faults_at_the_top_level_have_a_line_and_a_cause() {
    assert_faults(
        "mcpServers: {}",
        &[
            ("lisen: localhost:1", "unknown key `lisen`; did you mean `listen`?"),
            ("data_dir: x", "did you mean `dataDir`?"),
            ("database: {}", "unknown key `database`; expected one of `listen`"),
            ("listen: 7330", "such as 127.0.0.1:7330"),
            ("maxNameLength: 15", "at least 16"),
            ("timeouts:\n  call: 30", "a duration with a unit"),
            ("timeouts: {call: 0s}", "longer than 0s"),
            ("sizes: {result: 10 megs}", "such as 512KiB"),
            ("publicUrl: gw.example.com", "starts with http://"),
            ("allowedOrigins: ['https://a.example/app']", "no path"),
            ("allowedOrigins: ['https://*.example']", "no `*`"),
            ("caFile: greenroom.yaml", "must hold a PEM certificate"),
            ("envFile: absent.env", "absent.env"),
            ("include: [absent.json]", "absent.json"),
            ("mcpServers: {}", "duplicate of the key at"),
            ("---\nlisten: localhost:1", "a second YAML document"),
            ("users:\n\t- apiKey: SECRET", "indent with spaces"),
            ("```", "Markdown fence"),
            ("timeouts:\n\u{a0} call: 1s", "no-break space"),
            ("dataDir:\u{a0}x y: z: w", "no-break space"),
            ("dataDir: 'SECRET", "invalid YAML"),
            ("dataDir: *SECRET", "may need quotes"),
            ("dataDir: !SECRET x", "needs quotes"),
        ],
    );
}

#[test]
fn faults_in_a_server_have_a_line_and_a_cause() {
    assert_faults(
        "mcpServers:\n  first: {command: x}",
        &[
            ("  first: {command: y}", "`first` is a duplicate"),
            ("servers: {first: {command: y}}", "duplicate of the server at"),
            ("  a: {}", "needs a `command` or a `url`"),
            ("  a: {comand: x}", "did you mean `command`?"),
            ("  a: {command: x, url: 'http://h'}", "both"),
            ("  a: {command: x, type: sse}", "needs a `url`"),
            ("  a: {url: 'http://h', serverUrl: 'http://i'}", "keep one"),
            ("  a: {url: 'ftp://me:SECRET@h'}", "starts with http://"),
            ("  a: {url: 'wss://h?SECRET'}", "cannot reach a wss:// URL"),
        ],
    );
    assert_faults(
        "mcpServers:\n  a:\n    command: x",
        &[
            ("    args: --token SECRET", "must be a list"),
            ("    args:\n    - ok\n    - ${NOT_SET}", "the variable NOT_SET is not set"),
            ("    args: ['${S3_KEYhunter2}']", "the variable S3_KEY... is not set"),
            ("    args: ['${TOKEN0123abcd}']", "the variable TOKEN... is not set"),
            ("    args: ['${TF_VAR_region}']", "the variable TF_VAR_region is not set"),
            ("    args: ['${myAPIKey}']", "the variable myAPIKey is not set"),
            ("    args: ['${input:api-key}']", "the variable API_KEY is not set"),
            ("    args: ['${SECRET']", "no closing `}`"),
            ("    args: ['${SECRET%x}']", "write `$${`"),
            ("    args: ['${file:absent}']", "cannot read"),
            ("    env: {A: ${TOKEN}}", "may need quotes"),
            ("    env: {A:SECRET}", "a space after the colon"),
            ("    env: {A: one,SECRET}", "holds a comma"),
            ("    env: {A=SECRET: x}", "not a variable's name"),
            ("    isolation: users", "did you mean `user`?"),
            ("    start: ${TOKEN}", "expected one of `background`, `lazy`"),
            ("    federate: ${TOKEN}", "true or false"),
            ("    maxInstances: 0", "at least 1"),
            ("    timeout: {call: 1s}", "did you mean `timeouts`?"),
            ("    clientCapabilities: [samplng]", "did you mean `sampling`?"),
        ],
    );
    assert_faults(
        "mcpServers:\n  a:\n    url: http://h",
        &[
            ("    headers: {Bearer SECRET: x}", "not a header's name"),
            ("    headers: {X-Key: \"SECRET\\nx\"}", "line break"),
            ("    headers: {X-Key: 'Bearer\u{a0}SECRET'}", "no-break space"),
            ("    headers: {X-Key: a, x-key: b}", "duplicate"),
            ("    forwardHeaders: ['X-Key: SECRET']", "names of headers"),
            ("    forwardHeaders: [Connection]", "cannot forward `connection`"),
            ("    forwardHeaders: [Host]", "cannot forward `host`"),
            ("    forwardHeaders: [Content-Type]", "cannot forward `content-type`"),
            ("    forwardHeaders: [Mcp-Session-Id]", "cannot forward `mcp-session-id`"),
        ],
    );
}

#[test]
fn a_slip_never_opens_access() {
    assert_faults(
        "groups:\n  eng:",
        &[
            ("    denyTool: [a/b]", "did you mean `denyTools`?"),
            ("    denyTools: [delete_file]", "write `*/delete_file`"),
            ("    denyTools: a/b, a/c", "must be a list"),
            ("    denyTools: ['a/[b']", "not a valid"),
            ("    denyTools: [a/]", "not a valid"),
            ("    mcpServers:", "write [] for none"),
            ("    tools: null", "write [] for none"),
            ("    limits: {requestsPerHour: 1}", "unknown key `requestsPerHour`"),
            ("    limits: {requestsPerDay: -1}", "a whole number"),
            ("    limits: {requestsPerDay: 5,000}", "holds a comma"),
            ("anonymous: {}", "needs a `group`"),
            ("listen: 0.0.0.0:1\nanonymous: {group: eng}", "allowRemote"),
        ],
    );
    let remote = "listen: 0.0.0.0:1\ngroups: {g: {}}\nanonymous: {group: g, allowRemote: true}";
    check(remote).passed_with("0.0.0.0:1");

    let run = check("mcpServers: {files: {command: x}}\ngroups: {g: {denyTools: [file/write]}}");
    run.passed_with("groups:  g");
    assert!(run.stderr.contains(":2: `file/write` in `denyTools` matches no server"), "{run:?}");
}

#[test]
fn faults_in_a_user_have_a_line_and_a_cause() {
    assert_faults(
        "groups: {eng: {}}\nusers:\n- {name: alice, group: eng, apiKey: 'env:TOKEN'}",
        &[
            ("- {name: alice, group: eng, apiKey: other}", "`alice` is a duplicate"),
            (
                "- {name: bob, group: eng, apiKey: [the-own-key-of-bob, SECRET]}",
                "duplicate of a key of `alice`",
            ),
            ("- {name: bob, group: enq, apiKey: b}", "`enq` is not defined"),
            ("- {name: bob, apiKey: b}", "needs a `group`"),
            ("- {name: bob, group: eng}", "needs an `apiKey`"),
            ("- {name: bob, group: eng, apiKey: ''}", "must not be empty"),
            ("- {name: bob, group: eng, apiKey: abc}", "16 characters or more; `greenroom key`"),
            ("- {name: bob, admin: true, apiKey: 123456789012345}", "16 characters or more"),
            ("telemetry: {metricsKey: x}", "16 characters or more"),
            ("- {name: bob, group: eng, apiKey: Bearer SECRET}", "no spaces"),
            ("- {name: bob, group: eng, apiKey: 'sha256:SECRET'}", "64 hex digits"),
            ("- {name: bob, group: eng, apiKey: 'env:NOT_SET'}", "NOT_SET is not set"),
            ("- {name: bob, group: eng, apiKey:SECRET}", "a space after the colon"),
            ("- {name: bob, group: eng, apiKey: b, SECRET}", "holds a comma"),
            ("- {group: eng, apiKey: b}", "needs a `name`"),
            ("- SECRET", "takes entries such as"),
        ],
    );
}

#[test]
fn faults_in_json_and_in_env_files_have_a_line_and_a_cause() {
    assert_faults(
        "{\"mcpServers\": {\r\n\"a\": {\"command\": \"x\",",
        &[
            (r#""args": ["SECRET" "b"]}}}"#, "invalid JSON: Expected comma"),
            (r#""cwd": "C:\Users"}}}"#, "Invalid escape"),
            (r#""arg": []}}}"#, "did you mean `args`?"),
            (r#""command": "y"}}}"#, "duplicate"),
        ],
    );
    for (line, cause) in [(SECRET.into(), "NAME=value"), (format!("B='{SECRET}"), "closing quote")]
    {
        let home = Home::new().with("greenroom.yaml", "envFile: env");
        home.with("env", format!("A=1\n{line}\n")).run(&["check"]).failed_at("env:2", cause);
    }
}

#[test]
fn a_file_with_nothing_to_read_is_refused() {
    for text in ["", " \r\n\t\n", "\u{feff}", "# only a comment\n", "---\n", "// a comment"] {
        check(text).failed_at("greenroom.yaml:1", "the file is empty");
    }
    check(b"listen: localhost:1\n# caf\xe9").failed_at("greenroom.yaml:2", "not UTF-8");
    Home::new().run(&["check", "--config", "absent"]).failed_at("absent", "cannot read");
    check("{}").passed_with("servers: none");
}

#[test]
fn files_work_as_people_save_them() {
    let yaml = "---\nlisten:\tlocalhost:81 # note\nmcpServers:\n  My server.v2:\n    command: x\n";
    let json = "// note\n{\n\t\"listen\": \"localhost:81\", /* note */\n\
                \t\"mcpServers\": {\"My server.v2\": {\"command\": \"x\", \"args\": [1,],},},\n}";
    for text in [yaml, json] {
        for saved in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            check(saved).passed_with("127.0.0.1:81\n  servers: My server.v2 (stdio)\n");
        }
    }
}

#[test]
fn a_clients_own_file_is_a_config_and_an_include() {
    let local = json!({"type": "stdio", "command": "npx", "args": ["-y", "server"], "env": {}});
    let url = "https://example.com/mcp";
    let files = [
        (
            "claude_desktop_config.json",
            json!({"mcpServers": {"a": local}, "someNewSetting": true}),
            "`someNewSetting`",
        ),
        (
            "copy-of-claude.json",
            json!({"numStartups": 3, "userID": SECRET, "tipsHistory": {}, "mcpServers": {"a": local},
                   "projects": {"/src/app": {"mcpServers": {"b": local}}}}),
            "the servers of the project /src/app",
        ),
        (
            ".mcp.json",
            json!({"mcpServers": {"a": {"type": "http", "url": "${BASE:-https://h}/mcp",
                   "oauth": {"clientId": "id"}, "timeout": 5000}}}),
            "ignoring `oauth`, which has no `mode`",
        ),
        (
            ".cursor/mcp.json",
            json!({"mcpServers": {"a": {"url": url, "headers": {"X-Key": "${env:TOKEN}"}, "auth": {}}}}),
            "`auth`",
        ),
        (
            "mcp_config.json",
            json!({"mcpServers": {"a": {"serverUrl": url, "disabledTools": ["t"], "alwaysAllow": []}}}),
            "`alwaysAllow`",
        ),
        (
            ".vscode/mcp.json",
            json!({"inputs": [], "servers": {"a": {"command": "x", "envFile": "${workspaceFolder}/.env",
                   "env": {"KEY": "${input:token}"}, "dev": {"watch": "*.ts"}}}}),
            "`dev`",
        ),
    ];
    for (name, content, warning) in files {
        let home = Home::new().with(name, format!("{content:#}")).with(".env", "A=1");
        let home = home.with("greenroom.yaml", format!("include: [~/{name}]"));
        for run in [home.run(&["check", "--config", name]), home.run(&["check"])] {
            run.passed_with("servers: a (");
            assert!(run.stderr.starts_with("warning: ") && run.stderr.contains(warning), "{run:?}");
        }
    }
    assert_faults("numStartups: 3", &[("group: {}", "did you mean `groups`?")]);
}

#[test]
fn what_an_include_lacks_fails_only_that_server() {
    let with_include = |included: &str| {
        let main = "include: [more.yaml]\nmcpServers: {own: {command: x}}";
        Home::new().with("greenroom.yaml", main).with("more.yaml", included).run(&["check"])
    };
    let run = with_include(
        "mcpServers:
          a: {command: x, env: {KEY: '${NOT_SET}'}}
          b: {command: x, envFile: absent}
          c: {type: ws, url: 'ws://h'}
          d: {command: x, args: ['${TOKEN}']}",
    );
    run.passed_with("a (cannot start), b (cannot start), c (cannot start), d (stdio), own (stdio)");
    let warning = "more.yaml:2: the variable NOT_SET is not set, so the server `a` cannot start";
    assert!(run.stderr.contains(warning), "{run:?}");

    with_include("mcpServers: {own: {command: y}}").failed_at("more.yaml:1", "greenroom.yaml:2");
    with_include("mcpServers: {a: {comand: y}}").failed_at("more.yaml:1", "unknown key");
    with_include("users: []").failed_at("more.yaml:1", "belongs in the main config");
    with_include("").failed_at("more.yaml:1", "empty");
}

#[test]
fn init_writes_a_valid_config_and_never_overwrites() {
    let home = Home::new();
    home.run(&["init"]).passed_with("greenroom.yaml");
    let run = home.run(&["check"]);
    run.passed_with("servers: sample (stdio)");
    assert_eq!(run.stderr, "");

    let home = home.with("greenroom.yaml", "mine");
    let again = home.run(&["init"]);
    assert!(!again.success && again.stderr.contains("already exists"), "{again:?}");
    assert_eq!(home.read("greenroom.yaml"), "mine");
}

#[test]
fn key_prints_an_entry_that_holds_the_digest_of_its_key() {
    let home = Home::new();
    home.run(&["init"]).passed_with("Wrote");
    let key_of = |run: &Run| {
        run.stdout.split_whitespace().find(|word| word.starts_with("gr_")).unwrap().to_owned()
    };
    let (plain, run) =
        (home.run(&["key"]), home.run(&["key", "--user", "a: #b", "--group", "team"]));
    plain.passed_with("sha256:");
    assert_ne!(key_of(&plain), key_of(&run));

    let pasted = home.read("greenroom.yaml") + run.stdout.lines().last().unwrap();
    check(&pasted).passed_with("users:   a: #b\n");
    let twin = format!("  - {{name: bob, admin: true, apiKey: {}}}", key_of(&run));
    assert_faults(&pasted, &[(&twin, "duplicate of a key of `a: #b`")]);
    assert!(!home.run(&["key", "--user", "alice"]).success);
}

#[test]
fn the_sample_server_speaks_mcp() {
    let call = |id: u8, name: &str, arguments: Value| {
        let params = json!({"name": name, "arguments": arguments});
        json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
    };
    let messages = [
        json!({"jsonrpc": "2.0", "id": "probe", "method": "server/discover"}),
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
        call(2, "echo", json!({"text": "one\ntwo"})),
        call(3, "count", json!({"text": "é b\nc"})),
        call(4, "now", json!({})),
        call(5, "echo", json!({})),
        call(6, "absent", json!({})),
    ];
    let home = Home::new();
    let mut command = home.command(&["sample-server"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let input = messages.map(|message| message.to_string()).join("\n");
    writeln!(child.stdin.take().unwrap(), "{input}\n\nnot json").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());

    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let replies: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let ids: Value = replies.iter().map(|reply| reply["id"].clone()).collect();
    assert_eq!(ids, json!(["probe", 0, 1, 2, 3, 4, 5, 6, null]));
    let text = |index: usize| replies[index]["result"]["content"][0]["text"].as_str().unwrap();
    assert_eq!(
        [0, 7, 8].map(|index| &replies[index]["error"]["code"]),
        [-32601, -32602, -32700].map(Value::from).each_ref()
    );
    assert_eq!(replies[1]["result"]["protocolVersion"], "2025-06-18");
    assert_eq!(replies[2]["result"]["tools"][1]["name"], "echo");
    assert_eq!([text(3), text(4)], ["one\ntwo", "lines: 2, words: 3, characters: 5"]);
    assert!(humantime::parse_rfc3339(text(5)).is_ok());
    assert_eq!(replies[6]["result"]["isError"], true);
}
