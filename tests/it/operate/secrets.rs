//! Tests that no secret, wherever the config takes one, appears in anything that the gateway says.

use std::fs;

use crate::support::*;

/// Every planted secret starts with this.
const MARK: &str = "sEcr3t";

#[test]
fn no_secret_reaches_a_log_an_error_a_metric_a_trace_or_an_admin() {
    let collector = Stub::new(|_, reply| reply.json(500, &json!({})));
    let echo_server = Stub::new(|hit, reply| {
        reply.json(401, &json!({"error": {"message": format!("{} {:?}", hit.path, hit.headers)}}))
    });
    let (fixture, closed) = (Fixture::stdio(Script::default()), Port::reserve());
    let secret_url = |address: &str| {
        format!("http://me:{MARK}-password@{address}/{MARK}-path-0123456789/mcp?token={MARK}-query")
    };
    let remote = |address: &str| json!({"url": secret_url(address), "headers": {"X-Token": format!("Bearer {MARK}-header")}});
    let print_secrets = r#"echo "$0 $1 $API_TOKEN $FROM_FILE $FROM_ENV_FILE $FROM_VARIABLE $DB" | tee /dev/stderr; exit 1"#;
    let config = json!({
        "envFile": "env",
        "mcpServers": {
            "fx": fixture.entry().with(json!({"env": {"API_TOKEN": format!("{MARK}-fx")}})),
            "closed": remote(&closed.address().to_string()),
            "refusing": remote(&echo_server.url()["http://".len()..]),
            "missing": {"command": "./missing", "args": ["--token", format!("{MARK}-unused")]},
            "loud": {
                "command": "sh",
                "args": ["-c", print_secrets, "--api-key", format!("{MARK}-arg")],
                "env": {
                    "API_TOKEN": format!("{MARK}-env"),
                    "FROM_FILE": "${file:secret.txt}",
                    "FROM_ENV_FILE": "${FILED}",
                    "FROM_VARIABLE": "${PLANTED}",
                    "DB": format!("postgres://me:{MARK}-database@db/app"),
                },
            },
        },
        "groups": {"eng": {}},
        "users": [{"name": "alice", "group": "eng", "apiKey": format!("{MARK}-user-0123456789")}],
        "telemetry": {
            "otlpEndpoint": format!("{}?key={MARK}-otlp", collector.url()),
            "otlpHeaders": {"Authorization": format!("Bearer {MARK}-collector")},
            "metricsKey": format!("{MARK}-metrics-0123456789"),
            "auditLog": "audit.jsonl",
        },
    });
    let mut gateway = Gateway::prepare();
    gateway.set_env("PLANTED", &format!("{MARK}-variable"));
    gateway.set_env("RUST_LOG", "trace");
    gateway.write("env", &format!("FILED={MARK}-env-file\n"));
    gateway.write("secret.txt", &format!("{MARK}-file\n"));
    gateway.write_config(&config);
    gateway.launch();

    let mut said = Vec::new();
    let alice = gateway.keyless().key(&format!("{MARK}-user-0123456789")).connect(Kind::Legacy);
    alice.call("fx_stderr", json!({"text": format!("my token is {MARK}-fx")})).result();
    alice.call("fx_log", json!({"text": "hello"})).result();
    alice.call("fx_fault", json!(Fault::Error { code: 1, message: format!("{MARK}-fx") })).error();
    said.push(gateway.keyless().key(&format!("{MARK}-wrong")).post("/mcp").body);
    for name in ["fx", "closed", "refusing", "missing", "loud"] {
        gateway.wait_for_server(name, |server| {
            server["state"] == "ready" || server["lastError"].is_string()
        });
        said.push(alice.call(&format!("{name}_anything"), json!({})).body);
        said.push(gateway.admin().post(&format!("/admin/api/servers/{name}/restart")).body);
        said.push(gateway.admin().get(&format!("/admin/api/servers/{name}/logs")).body);
    }
    gateway.write(
        "greenroom.yaml",
        &format!("users:\n  - {{name: a, apiKey: \"{MARK}-broken\", limits: {{oops}}\n"),
    );
    said.push(gateway.admin().post("/admin/api/reload").assert_status(400).body.clone());
    let routes = ["servers", "calls", "sessions", "usage", "status", "cluster", "config"];
    said.extend(
        routes.map(|route| gateway.admin().get(&format!("/admin/api/{route}")).ok().to_string()),
    );
    said.extend(["/metrics", "/v1/mcp/servers"].map(|path| gateway.admin().get(path).body));
    let admin_key = gateway.admin_key();
    gateway.stop(Signal::TERM);
    said.extend(collector.wait_for_hits(1).iter().map(|hit| hit.json().to_string()));
    said.extend([
        gateway.log(),
        gateway.banner(),
        fs::read_to_string(gateway.path("audit.jsonl")).unwrap(),
    ]);

    let all = said.join("\n");
    for masked in ["my token is ***", "--api-key *** *** *** *** *** postgres://me:***@db/app"] {
        assert!(all.contains(masked), "the server's own words are missing: {masked}");
    }
    let leak = all.lines().find(|line| line.contains(MARK) || line.contains(&admin_key));
    assert_eq!(leak, None);
}
