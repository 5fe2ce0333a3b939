//! Tests the service in process, with a real supervisor and a small MCP server over HTTP.

#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the report")]

mod gateway;
mod upstream;

use std::future::poll_fn;
use std::pin::Pin;

use actix_web::body::MessageBody;
use actix_web::http::StatusCode;
use actix_web::test::TestRequest;
use greenroom_protocol::era;
use greenroom_telemetry::CallOutcome;
use serde_json::json;

use crate::gateway::{as_alice, body, rpc, send, with_gateway};

const SESSION: &str = "mcp-session-id";

#[test]
fn a_call_reaches_its_server_by_either_route_and_is_recorded() {
    with_gateway(json!({}), async |gateway| {
        assert_eq!(gateway.tools().await, ["notes_echo", "notes_erase", "notes_hang"]);
        let reply = body(gateway.call("notes_echo").await).await;
        assert_eq!(reply["result"]["content"][0]["text"], "hello");
        let [record] = &gateway.recorded_calls().await[..] else { panic!("one record is due") };
        assert_eq!(
            (record.server.as_deref(), record.tool.as_deref()),
            (Some("notes"), Some("echo"))
        );
        assert_eq!(record.outcome, CallOutcome::Ok);

        let params = json!({"name": "echo", "arguments": {"text": "direct"}});
        let reply = body(gateway.post("/mcp/notes", "tools/call", params).await).await;
        assert_eq!(reply["result"]["content"][0]["text"], "direct");
    });
}

#[test]
fn a_denied_tool_is_neither_listed_nor_called() {
    with_gateway(json!({"denyTools": ["notes/erase"]}), async |gateway| {
        assert_eq!(gateway.tools().await, ["notes_echo", "notes_hang"]);
        let reply = body(gateway.call("notes_erase").await).await;
        assert_eq!(reply["error"]["message"], "Unknown tool: notes_erase");
        assert_eq!(gateway.recorded_calls().await[0].outcome, CallOutcome::Refused);
        assert!(gateway.upstream.calls.borrow().is_empty());
    });
}

#[test]
fn a_spent_tool_limit_refuses_only_its_own_tool() {
    with_gateway(json!({"toolLimits": {"notes/echo": {"requestsPerDay": 1}}}), async |gateway| {
        assert_eq!(gateway.call("notes_echo").await.status(), StatusCode::OK);
        let refused = gateway.call("notes_echo").await;
        assert_eq!(refused.status(), StatusCode::TOO_MANY_REQUESTS);
        assert!(refused.headers().contains_key("retry-after"));
        assert_eq!(gateway.call("notes_erase").await.status(), StatusCode::OK);
        assert_eq!(*gateway.upstream.calls.borrow(), ["echo", "erase"]);
    });
}

#[test]
fn a_reload_changes_the_rules_and_tells_an_open_session() {
    with_gateway(json!({}), async |gateway| {
        assert_eq!(gateway.tools().await.len(), 3);
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}});
        let opened = gateway.post("/mcp", "initialize", params).await;
        let session = opened.headers().get(SESSION).unwrap().clone();
        let get = as_alice(TestRequest::get().uri("/mcp")).insert_header((SESSION, session));
        let mut stream = send(gateway.mcp, get).await.into_body();

        let finish = gateway.begin_reload(json!({"denyTools": ["notes/erase"]})).await;
        finish();
        assert_eq!(gateway.tools().await, ["notes_echo", "notes_hang"]);
        let mut events = String::new();
        while !events.contains("notifications/tools/list_changed") {
            let chunk = poll_fn(|cx| Pin::new(&mut stream).poll_next(cx)).await;
            events += str::from_utf8(&chunk.expect("the stream has ended").unwrap()).unwrap();
        }
    });
}

#[test]
fn a_caller_who_was_identified_before_a_reload_gets_the_new_rules() {
    with_gateway(json!({}), async |gateway| {
        // The authenticator still has the old config.
        let _finish = gateway.begin_reload(json!({"denyTools": ["notes/erase"]})).await;
        assert_eq!(gateway.tools().await, ["notes_echo", "notes_hang"]);
    });
}

#[test]
fn a_call_whose_client_hangs_up_is_recorded_as_cancelled() {
    with_gateway(json!({}), async |gateway| {
        let meta = json!({era::VERSION: era::MODERN, era::CLIENT_CAPABILITIES: {}});
        let request = rpc("/mcp", "tools/call", json!({"name": "notes_hang", "_meta": meta}))
            .insert_header(("mcp-protocol-version", era::MODERN))
            .insert_header(("mcp-method", "tools/call"))
            .insert_header(("mcp-name", "notes_hang"));
        tokio::select! {
            response = send(gateway.mcp, request) => panic!("{}", body(response).await),
            _ = gateway.upstream.calls.changed() => {}
        }
        let [record] = &gateway.recorded_calls().await[..] else { panic!("one record is due") };
        assert_eq!(
            (record.outcome, record.server.as_deref()),
            (CallOutcome::Cancelled, Some("notes"))
        );
    });
}

#[test]
fn a_call_that_is_dropped_with_its_worker_is_still_recorded() {
    with_gateway(json!({}), async |gateway| {
        let (worker, mcp) = (actix::Arbiter::new(), gateway.mcp);
        worker.spawn_fn(move || {
            actix::spawn(send(mcp, rpc("/mcp", "tools/call", json!({"name": "notes_hang"}))));
        });
        gateway.upstream.calls.changed().await.unwrap();
        worker.stop();
        let [record] = &gateway.recorded_calls().await[..] else { panic!("one record is due") };
        assert_eq!(
            (record.outcome, record.tool.as_deref()),
            (CallOutcome::Cancelled, Some("notes_hang"))
        );
    });
}
