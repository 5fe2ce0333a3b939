//! Tests Prometheus metrics.

use super::gateway_with;
use crate::support::*;

#[test]
fn requests_refusals_and_states_are_counted_under_labels_that_no_client_chooses() {
    let fixture = Fixture::stdio(Script::default());
    let servers = json!({"fx": fixture.entry(), "a \"b\"": {"command": "./missing"}});
    let gateway = gateway_with(&fixture, json!({}));
    gateway.write_config(
        &json!({"mcpServers": servers, "telemetry": {"metricsKey": key_of("scraper")}}),
    );
    gateway.admin().post("/admin/api/reload").ok();
    gateway.wait_for_state("a%20%22b%22", "failed");
    let client = gateway.client(Kind::Bare);
    for round in 0..2 {
        client.assert_echoes("fx_echo");
        client.call(&format!("fx_made_up_{round}"), json!({}));
        client.send(&format!("made_up/{round}"), json!({}));
    }
    gateway.user("nobody").post("/mcp").assert_status(401);
    gateway.admin().post("/admin/api/servers/fx/restart").ok();

    let text = gateway.user("scraper").get("/metrics").body;
    for line in [
        r#"greenroom_requests_total{method="tools/call",outcome="ok",server="fx",tool="echo"} 2"#,
        r#"greenroom_requests_total{method="tools/call",outcome="error",server="fx",tool="(other)"} 2"#,
        r#"greenroom_request_duration_seconds_count{method="tools/call",server="fx",tool="echo"} 2"#,
        r#"greenroom_refusals_total{reason="key"} 1"#,
        r#"greenroom_refusals_total{reason="unknown_name"} 2"#,
        r#"greenroom_server_state{server="a \"b\"",state="failed"} 1"#,
        r#"greenroom_server_state{server="fx",state="failed"} 0"#,
        r#"greenroom_server_restarts_total{server="fx"} 1"#,
        r#"greenroom_server_in_flight{server="fx"} 0"#,
        "greenroom_config_reload_ok 1",
    ] {
        assert!(text.lines().any(|each| each == line), "{line} is not in\n{text}");
    }
    assert!(!text.contains("made_up"));
    gateway.user("scraper").get("/admin/api/servers").assert_status(401);

    gateway.write("greenroom.yaml", "{");
    eventually("the rejected reload shows", || {
        gateway.admin().get("/metrics").body.contains("greenroom_config_reload_ok 0")
    });
}
