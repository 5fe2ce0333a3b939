//! Tests servers behind TLS, with an authority of their own.

use crate::support::*;

fn secure(transport: Transport, era: Era) -> Fixture {
    Fixture::scripted(transport, era, Script::default().quirk(Quirk::Tls))
}

#[test]
fn a_server_signed_by_the_authority_in_ca_file_is_trusted() {
    each(REMOTE_KINDS, |(transport, era)| {
        let fixture = secure(transport, era);
        let gateway = Gateway::ready(
            json!({"caFile": fixture.authority(), "mcpServers": {"fx": fixture.entry()}}),
        );
        gateway.client(Kind::Modern).assert_echoes("fx_echo");
    });
}

#[test]
fn the_systems_roots_are_trusted_beside_ca_file() {
    let [public, private] = [(); 2].map(|()| secure(Transport::Http, Era::Legacy));
    let mut gateway = Gateway::prepare();
    gateway.set_env("SSL_CERT_FILE", public.authority().to_str().unwrap());
    let servers = json!({"public": public.entry(), "private": private.entry()});
    gateway.write_config(&json!({"caFile": private.authority(), "mcpServers": servers}));
    gateway.launch();
    gateway.client(Kind::Bare).assert_echoes("public_echo");
    gateway.client(Kind::Bare).assert_echoes("private_echo");
}

#[test]
fn an_untrusted_or_misnamed_server_is_sent_nothing_and_the_cause_is_named() {
    let [fixture, stranger] = [(); 2].map(|()| secure(Transport::Http, Era::Legacy));
    let misnamed = json!({"url": fixture.url.replace("127.0.0.1", "localhost")});
    let configs = [
        json!({"mcpServers": {"fx": fixture.entry()}}),
        json!({"mcpServers": {"fx": fixture.entry()}, "caFile": stranger.authority()}),
        json!({"mcpServers": {"fx": misnamed}, "caFile": fixture.authority()}),
    ];
    each(configs, |config| {
        let gateway = Gateway::start(config);
        let error = gateway.wait_for_state("fx", "backoff")["lastError"].to_string();
        assert!(error.contains("certificate"), "{error}");
        gateway.client(Kind::Bare).call("fx_echo", json!({})).assert_error(200, -32603);
    });
    assert_eq!(fixture.traffic(), []);
}
