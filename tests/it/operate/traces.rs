//! Tests spans, and the trace context that passes through.

use super::pick;
use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

fn traced(fixture: &Fixture, collector: &Stub) -> Gateway {
    Gateway::ready(
        json!({"mcpServers": {"fx": fixture.entry()}, "telemetry": {"otlpEndpoint": collector.url()}}),
    )
}

/// Returns each span of the trace, with its attributes as members.
fn spans(collector: &Stub) -> Vec<Value> {
    let batches = collector
        .hits()
        .into_iter()
        .map(|hit| hit.json()["resourceSpans"][0]["scopeSpans"][0]["spans"].take());
    let all = batches
        .flat_map(|spans| spans.as_array().unwrap().clone())
        .filter(|span| span["traceId"] == TRACE);
    let flatten = |mut span: Value| {
        for attribute in span["attributes"].take().as_array().unwrap() {
            span[attribute["key"].as_str().unwrap()] = attribute["value"]["stringValue"].clone();
        }
        span
    };
    all.map(flatten).collect()
}

#[test]
fn a_call_joins_its_callers_trace_from_a_header_or_from_meta_and_hands_it_on() {
    each([(Kind::Legacy, true), (Kind::Modern, false)], |(kind, in_header)| {
        let collector = Stub::new(|_, reply| reply.json(200, &json!({})));
        let fixture = Fixture::new(Transport::Http, Era::Modern);
        let gateway = traced(&fixture, &collector);
        let traceparent = format!("00-{TRACE}-{PARENT}-01");
        let call = gateway
            .client(kind)
            .call_request("fx_result", json!({"result": {"content": [], "isError": true}}));
        match in_header {
            true => call.header("traceparent", &traceparent),
            false => {
                call.edit(|message| message["params"]["_meta"]["traceparent"] = json!(traceparent))
            }
        }
        .send()
        .result();

        let [served, sent] =
            eventually("both spans arrive", || <[Value; 2]>::try_from(spans(&collector)).ok());
        let version = if kind == Kind::Modern { MODERN_VERSION } else { LEGACY_VERSIONS[0] };
        let keys = [
            "name",
            "kind",
            "parentSpanId",
            "mcp.protocol.version",
            "gen_ai.tool.name",
            "error.type",
        ];
        assert_eq!(
            pick(&served, &keys),
            json!(["tools/call result", 2, PARENT, version, "result", "tool_error"])
        );
        assert_eq!(
            pick(&sent, &keys),
            json!([
                "tools/call result",
                3,
                served["spanId"],
                MODERN_VERSION,
                "result",
                "tool_error"
            ])
        );
        assert!(served["mcp.client.name"].is_string());
        assert_eq!(collector.hits()[0].path, "/v1/traces");

        let upstream = &fixture.received("tools/call")[0];
        let handed_on = format!("00-{TRACE}-{}-01", sent["spanId"].as_str().unwrap());
        assert_eq!(upstream.header("traceparent"), Some(handed_on.as_str()));
        assert_eq!(upstream.json()["params"]["_meta"]["traceparent"], handed_on);
    });
}

#[test]
fn without_a_collector_the_context_passes_unchanged() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let traceparent = format!("00-{TRACE}-{PARENT}-01");
    let client = gateway
        .admin()
        .header("traceparent", &traceparent)
        .header("tracestate", "a=b")
        .connect(Kind::Bare);
    client.assert_echoes("fx_echo");
    assert_eq!(
        fixture.received("tools/call")[0].json()["params"]["_meta"],
        json!({"traceparent": traceparent, "tracestate": "a=b"})
    );
}

#[test]
fn calls_go_on_while_the_collector_hangs() {
    let collector = Stub::new(|_, reply| reply.wait_for_hang_up());
    let fixture = Fixture::stdio(Script::default());
    let gateway = traced(&fixture, &collector);
    let client = gateway.client(Kind::Bare);
    client.assert_echoes("fx_echo");
    collector.wait_for_hits(1);
    client.assert_echoes("fx_echo");
    let dropped = || {
        gateway
            .admin()
            .get("/metrics")
            .body
            .contains(r#"greenroom_telemetry_dropped_total{kind="trace"} 1"#)
    };
    assert!(!dropped(), "the call ended only after the export had timed out");
    eventually("the lost span is counted", dropped);
}
