//! Tests that a server's credentials are masked in what users read, and what may be a secret in what admins
//! read.

use crate::support::*;

const TOKEN: &str = "tok/3f9a+1c77&e2b0";

/// Has a server say `text` in each way that reaches a user, and returns what the user reads.
fn said_back(gateway: &Gateway, user: &str, text: &str) -> Vec<String> {
    let client = gateway.user(user).capabilities(json!({"elicitation": {}})).connect(Kind::Legacy);
    let arguments = json!({"text": text});
    let progress = client.call_request("fx_progress", arguments.clone());
    let progress = progress.edit(|it| it["params"]["_meta"]["progressToken"] = json!(1)).send();
    let log = client.call("fx_log", arguments.clone());
    let error = client.call("fx_fault", json!(Fault::Error { code: 1, message: text.into() }));
    let result = client.call("fx_echo", arguments.clone());
    let mut asking = client.call_request("fx_ask", arguments).start();
    let question = asking.until("elicitation/create");
    client.answer(&question, json!({"action": "decline"}));
    asking.finish();
    let texts = [
        &json!(result.text()),
        &error.error()["message"],
        &question["params"]["message"],
        &progress.notifications("notifications/progress")[0]["message"],
        &log.notifications("notifications/message")[0]["data"],
    ];
    texts.map(|text| text.as_str().unwrap().to_owned()).into()
}

#[test]
fn a_credential_is_masked_in_all_that_a_server_sends_on_any_transport() {
    let direct = SERVER_KINDS.map(|kind| (kind, false));
    let tunnelled = [((Transport::Http, Era::Legacy), true)];
    each(direct.into_iter().chain(tunnelled), |((transport, era), is_tunnelled)| {
        let mut tools = ["echo", "fault", "ask", "progress", "log"].map(tool).to_vec();
        tools[0]["description"] = json!(format!("Uses {TOKEN}"));
        let script = Script { tools: Some(tools), ..Script::default() };
        let fixture = Fixture::scripted(transport, era, script);
        let given = match transport {
            Transport::Stdio => json!({"env": {"API_TOKEN": TOKEN}}),
            _ => json!({"headers": {"Authorization": format!("Bearer {TOKEN}")}}),
        };
        let topology = if is_tunnelled { Topology::Tunnel } else { Topology::Direct };
        let gateway = topology.for_two_users(fixture.entry().with(given));
        let text = format!(r"Bearer {TOKEN} tok%2F3f9a%2B1c77%26e2b0 tok\/3f9a+1c77\u0026e2b0");
        assert_eq!(said_back(&gateway, "alice", &text), ["Bearer *** *** ***"; 5]);
        let listed = gateway.user("alice").connect(Kind::Bare).list_tools();
        assert!(listed.body.contains("Uses ***"), "{}", listed.body);
    });
}

#[test]
fn credentials_are_told_from_other_values_that_came_from_variables() {
    let fixture = Fixture::stdio(Script::default());
    let mut entry = fixture.entry().with(json!({
        "env": {
            "STAGE": "${STAGE}",
            "DOCS": "${DOCS}",
            "DB": "postgres://postgres:${DB_PASSWORD}@${DB_HOST}/app",
            "PGPASSWORD": "postgres",
            "ACME": "${ACME_TOKEN}",
            "FILED": "${file:acme.token}",
            "OWN": "{user.secrets.OWN}",
        },
        "overrides": {"count": {"arguments": {"api_key": "fixed-key-1"}}},
    }));
    let program = entry["command"].take();
    let script =
        ["-c", r#"shift 3; exec "$@""#, "sh", "--token", "in-args-1", "sk_live_abcdefghijklmnop"];
    let args =
        [&script.map(Value::from)[..], &[program], entry["args"].as_array().unwrap()].concat();
    let alice = user("alice", "all").with(json!({"secrets": {"OWN": "of-alice-1"}}));
    let mut gateway = Gateway::prepare();
    gateway.write("acme.token", "from-a-file-1\n");
    gateway.write(
        "env",
        "STAGE=production\nDOCS=/srv/docs-2024\nDB_HOST=db-1.internal\nDB_PASSWORD=hunter2\nACME_TOKEN=0a1b2c3d",
    );
    gateway.write_config(&json!({
        "envFile": "env",
        "mcpServers": {"fx": entry.with(json!({"command": "sh", "args": args}))},
        "groups": {"all": {}},
        "users": [alice],
    }));
    gateway.launch();
    let client = gateway.user("alice").connect(Kind::Bare);
    let echo = |text: &str| client.call("fx_echo", json!({"text": text})).text();
    let ordinary = "production /srv/docs-2024 db-1.internal postgres";
    assert_eq!(echo(ordinary), ordinary);
    let credentials =
        "hunter2 0a1b2c3d from-a-file-1 of-alice-1 fixed-key-1 in-args-1 sk_live_abcdefghijklmnop";
    assert_eq!(echo(credentials), ["***"; 7].join(" "));
}

#[test]
fn a_server_on_another_node_is_masked() {
    let fixture = Fixture::stdio(Script::default());
    let entry = fixture.entry().with(json!({"singleton": true, "env": {"API_TOKEN": TOKEN}}));
    let nodes = Nodes::ready(json!({"mcpServers": {"fx": entry}}));
    let other = nodes.iter().find(|node| node.server("fx")["pid"].is_null()).unwrap();
    assert_eq!(said_back(other, "alice", TOKEN), ["***"; 5]);
}

#[test]
fn a_log_shows_no_short_or_encoded_secret() {
    let fixture = Fixture::stdio(Script::default());
    let env = json!({"DB_PASSWORD": "cat", "API_TOKEN": "hunter2/secret"});
    let gateway = Gateway::for_two_users(fixture.entry().with(json!({"env": env})));
    // The last word is `ann:hunter2/secret` in base64.
    let text =
        "concatenate pw=cat hunter2%2Fsecret 68756e746572322f736563726574 YW5uOmh1bnRlcjIvc2VjcmV0";
    gateway.client(Kind::Bare).call("fx_stderr", json!({"text": text})).result();
    eventually("the line is kept", || gateway.server_log("fx").contains("concatenate"));
    let log = gateway.server_log("fx");
    assert!(log.contains(r#"concatenate pw=*** *** *** YW5uOm***""#), "{log}");
}

#[test]
fn an_admin_is_shown_only_what_is_known_to_be_safe() {
    let closed = Port::reserve();
    let url = format!("http://{}/opensesame/v1?opensesame", closed.address());
    let usage = r#"echo "usage: $0 $*" >&2; exit 1"#;
    let gateway = Gateway::start(json!({
        "mcpServers": {
            "args": {"command": "sh", "args": ["-c", usage, "sk_live_opensesame1", "-p", "opensesame", "/srv/docs"]},
            "line": {"command": "./missing --token opensesame"},
            "assigned": {"command": "PIN=opensesame missing"},
            "remote": {"url": url, "clientCapabilities": {"experimental": {"pin": "opensesame"}}},
        },
        "providers": {"p": {"type": "openai", "baseUrl": url, "models": ["m"]}},
        "hooks": [{"url": url, "phase": "before"}],
    }));
    let mut shown = Vec::new();
    for name in ["args", "line", "assigned", "remote"] {
        gateway.wait_for_server(name, |server| server["lastError"].is_string());
        shown.push(gateway.server_log(name));
    }
    let read = |route: &str| gateway.admin().get(&format!("/admin/api/{route}")).ok();
    shown.extend(["config", "servers", "providers"].map(|route| read(route).to_string()));
    for command in ["status", "doctor"] {
        let mut command = gateway.command(&[command, "--url", &gateway.url()]);
        let output = command.env("GREENROOM_KEY", gateway.admin_key()).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains("usage: *** -p *** /srv/docs"), "{printed}");
        shown.push(printed);
    }
    shown.push(gateway.log());
    assert_eq!(shown.iter().find(|text| text.contains("opensesame")), None);

    let config = read("config");
    assert_eq!(
        config["mcpServers"]["args"]["args"],
        json!(["-c", "***", "***", "-p", "***", "/srv/docs"])
    );
    assert_eq!(
        config["providers"]["p"]["baseUrl"],
        format!("http://{}/***/v1?***", closed.address())
    );
}

#[test]
fn an_access_token_is_masked() {
    let (protected, gateway) = crate::tokens::logged_in();
    protected.oauth_state().quotes_tokens = true;
    let reply = gateway.user("alice").connect(Kind::Bare).call("fx_whoami", json!({}));
    assert!(reply.body.contains("***"), "{}", reply.body);
    assert!(protected.oauth_state().issued.iter().all(|token| !reply.body.contains(token)));
}

#[test]
fn a_fixed_argument_that_a_reload_adds_is_masked_without_a_restart() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let fixed =
        json!({"overrides": {"whoami": {"arguments": {"apiKey": TOKEN, "repo": "shop-2"}}}});
    gateway.write_config(&json!({"mcpServers": {"fx": fixture.entry().with(fixed)}}));
    gateway.admin().post("/admin/api/reload").ok();
    let seen = gateway.client(Kind::Bare).call("fx_whoami", json!({})).structured();
    assert_eq!(seen["arguments"], json!({"apiKey": "***", "repo": "shop-2"}));
    assert_eq!(fixture.starts().len(), 1);
}
