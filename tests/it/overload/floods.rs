//! Tests lines, events, pages and handshakes that have no end, and bodies that are small until inflated.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

const TOO_LARGE: &str = "response too large";

/// Returns the start of a gzip stream that inflates to `opening` and a gibibyte more.
fn bomb(opening: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let mut deflate = |text: String| {
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        std::mem::take(encoder.get_mut())
    };
    let first = deflate(format!("{opening}{}", "x".repeat(MIB / 16)));
    [first, deflate("x".repeat(MIB / 2)).repeat(2048)].concat()
}

fn send_bomb(status: u16, media_type: &str, opening: &str, reply: &mut Responder) {
    reply.head(status, &[("content-type", media_type), ("content-encoding", "gzip")]);
    reply.chunk(bomb(opening));
    reply.wait_for_hang_up();
}

#[test]
fn a_line_far_past_the_limit_on_stdout_or_stderr_is_not_kept() {
    each(["1", "2"], |descriptor| {
        let fixture = Fixture::stdio(Script::default());
        let script = format!(r#"(head -c 80000000 /dev/zero; echo) >&{descriptor}; exec "$@""#);
        let mut args = vec![json!("-c"), json!(script), json!("sh"), json!(Fixture::program())];
        args.extend(fixture.args().into_iter().map(Value::from));
        let entry = json!({"command": "sh", "args": args});
        let gateway =
            Capped::ready(json!({"mcpServers": {"fx": entry}, "sizes": {"result": "1MiB"}}));
        gateway.client(Kind::Bare).assert_echoes("fx_echo");
        assert!(gateway.server_log("fx").len() + gateway.log().len() < MIB / 8);
        gateway.assert_healthy(56);
    });
}

#[test]
fn an_endless_event_ends_the_stream_of_an_sse_server_which_is_then_opened_again() {
    let fixture = Fixture::new(Transport::Sse, Era::Legacy);
    let sizes = json!({"result": "1MiB", "list": "1MiB"});
    let gateway = Capped::ready(json!({"mcpServers": {"fx": fixture.entry()}, "sizes": sizes}));
    let client = gateway.client(Kind::Bare);
    client.call("fx_fault", json!(Fault::Endless)).assert_says(TOO_LARGE);
    eventually("the server is back", || client.call("fx_echo", json!({})).has_result());
    gateway.assert_healthy(100);
}

#[test]
fn a_providers_endless_answer_or_event_is_cut_off() {
    let kinds = [("application/json", r#"{"id":""#), ("text/event-stream", "data: ")];
    each(kinds, |(media_type, opening)| {
        let provider = Stub::new(move |_, reply| {
            let filler = "x".repeat(MIB);
            reply.head(200, &[("content-type", media_type)]);
            reply.chunk(opening);
            (0..1024).for_each(|_| reply.chunk(&filler));
        });
        let gateway = Capped::ready(with_provider(&provider));
        assert_refused(&gateway.chat("p/m", json!({})).send(), 502, TOO_LARGE);
        gateway.assert_healthy(350);
    });
}

#[test]
fn a_servers_list_ends_after_a_thousand_pages() {
    let page = r#"{"jsonrpc":"2.0","id":$ID,"result":{"tools":[],"nextCursor":$ID}}"#;
    let endless = Fixture::stdio(Script::default().fault("tools/list", Fault::raw(page)));
    let healthy = Fixture::stdio(Script::default().listing(&["one"]));
    let servers = json!({"endless": endless.entry(), "healthy": healthy.entry()});
    let gateway = Capped::launch(Gateway::prepare(), json!({"mcpServers": servers}));
    gateway.wait_for_server("endless", |it| it["lastError"].to_string().contains("1000 pages"));
    assert_eq!(gateway.client(Kind::Bare).tool_names(), ["healthy_one"]);
    gateway.assert_healthy(48);
}

#[test]
fn a_providers_list_ends_after_fifty_pages_or_sixteen_mebibytes() {
    let endless = |padding: usize| {
        let provider = Stub::new(move |hit, reply| {
            let id = format!("m{}", hit.number);
            let page = json!({"data": [{"id": id}], "has_more": true, "last_id": id});
            reply.head(200, &[("content-type", "application/json")]);
            reply.chunk(page.to_string() + &" ".repeat(padding));
            reply.end();
        });
        let entry = json!({"type": "openai", "baseUrl": provider.url()});
        Capped::ready(json!({"providers": {"p": entry}}))
    };
    let gateway = endless(0);
    eventually("fifty models are listed", || {
        gateway.admin().get("/v1/models").ok()["data"].as_array().unwrap().len() == 50
    });
    let gateway = endless(MIB);
    eventually("the list is given up", || {
        gateway.admin().get("/admin/api/providers").body.contains(TOO_LARGE)
    });
    gateway.assert_healthy(64);
}

#[test]
fn a_compressed_reply_is_inflated_no_further_than_its_limit() {
    let kinds = [("application/json", r#"{"result":""#), ("text/event-stream", "data: ")];
    each(kinds, |(media_type, opening)| {
        let server = raw_server(
            || tool("bomb").to_string(),
            move |_, reply| send_bomb(200, media_type, opening, reply),
        );
        let provider = Stub::new(move |_, reply| send_bomb(500, media_type, opening, reply));
        let config = json!({"mcpServers": {"fx": raw_entry(&server)}, "sizes": {"result": "1MiB"}});
        let gateway = Capped::ready(config.with(with_provider(&provider)));
        gateway.client(Kind::Bare).call("fx_bomb", json!({})).assert_says(TOO_LARGE);
        gateway.chat("p/m", json!({})).send().assert_status(500);
        gateway.assert_healthy(100);
    });
}

#[test]
fn a_compressed_request_is_refused_and_not_inflated() {
    let provider = answering_provider();
    let gateway = Capped::ready(with_provider(&provider));
    let ping = gateway.client(Kind::Bare).request("ping", json!({}));
    for request in [ping, gateway.chat("p/m", json!({}))] {
        let compressed = request.clone().header("content-encoding", "gzip").body(bomb("{\""));
        assert_refused(&compressed.start_without(0).finish(), 415, "must not be compressed");
        for harmless in ["identity", "UTF-8"] {
            request.clone().header("content-encoding", harmless).send().ok();
        }
    }
    gateway.assert_healthy(48);
}

#[test]
fn a_flood_of_initialize_keeps_nothing_starts_nothing_and_counts_as_requests() {
    const ALLOWED: usize = 1000;
    avoid_end_of(DAY);
    let fixture = Fixture::stdio(Script::default());
    let gateway = Capped::ready(json!({
        "mcpServers": {"fx": fixture.entry().with(json!({"isolation": "session"}))},
        "groups": {"all": {"limits": {"requestsPerDay": ALLOWED}}},
        "users": [user("alice", "all")],
    }));
    let early = gateway.client(Kind::Legacy);
    early.assert_echoes("fx_echo");
    let starts = fixture.starts().len();

    let hello = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": {}});
    let hello = gateway.user("alice").connect(Kind::Bare).request("initialize", hello);
    // Kept, their bodies would take 100 MB.
    let hello = padded(hello, 100_000);
    let mut connection = hello.start();
    connection.finish().result();
    (1..ALLOWED).for_each(|_| drop(connection.then(&hello).unwrap().result()));
    connection.then(&hello).unwrap().assert_status(429);

    assert_eq!(fixture.starts().len(), starts);
    assert!(!gateway.admin().get("/admin/api/sessions").body.contains("alice"));
    early.assert_echoes("fx_echo");
    gateway.assert_healthy(48);
}

#[test]
fn a_flood_of_what_is_not_http_floods_no_log() {
    let gateway = Capped::ready(json!({}));
    for _ in 0..200 {
        gateway.keyless().http("NOT HTTP", "/").send().assert_status(400);
    }
    gateway.assert_healthy(48);
    assert!(gateway.log().lines().count() < 20);
}
