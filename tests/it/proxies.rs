//! Tests servers, providers and collectors behind a forward proxy.

use crate::support::*;

fn behind(variables: &[(&str, &str)], config: Value) -> Gateway {
    let mut gateway = Gateway::prepare();
    variables.iter().for_each(|(name, value)| gateway.set_env(name, value));
    gateway.write_config(&config);
    gateway.launch();
    gateway
}

#[test]
fn https_servers_go_through_https_proxy_and_plain_ones_do_not() {
    each(REMOTE_KINDS, |(transport, era)| {
        let secure = Fixture::scripted(transport, era, Script::default().quirk(Quirk::Tls));
        let (plain, proxy) = (Fixture::new(transport, era), Proxy::demanding("bob:p@ss word"));
        let servers = json!({"secure": secure.entry(), "plain": plain.entry()});
        let gateway = behind(
            &[("HTTPS_PROXY", &format!("http://bob:p%40ss%20word@{}", proxy.address()))],
            json!({"caFile": secure.authority(), "mcpServers": servers}),
        );
        gateway.client(Kind::Bare).assert_echoes("secure_echo");
        gateway.client(Kind::Bare).assert_echoes("plain_echo");
        assert_eq!([&secure.url, &plain.url].map(|url| proxy.was_asked_for(url)), [true, false]);
    });
}

#[test]
fn plain_servers_go_through_http_proxy_unless_no_proxy_lists_them() {
    each([("http_proxy", "NO_PROXY"), ("ALL_PROXY", "no_proxy")], |(variable, exemptions)| {
        let [far, near] = [(); 2].map(|()| Fixture::http(Script::default()));
        let proxy = Proxy::demanding("bob:secret");
        let named = far.url.replace("127.0.0.1", "localhost");
        let gateway = behind(
            &[(variable, &format!("bob:secret@{}", proxy.address())), (exemptions, "127.0.0.0/8")],
            json!({"mcpServers": {"far": {"url": named}, "near": near.entry()}}),
        );
        gateway.client(Kind::Bare).assert_echoes("far_echo");
        gateway.client(Kind::Bare).assert_echoes("near_echo");
        assert_eq!([&named, &near.url].map(|url| proxy.was_asked_for(url)), [true, false]);
        assert_eq!(far.received("tools/call")[0].header("proxy-authorization"), None);
    });
}

#[test]
fn model_calls_and_spans_go_through_it() {
    let [models, collector] = [(); 2].map(|()| Stub::new(|_, reply| reply.json(200, &json!({}))));
    let proxy = Proxy::open();
    let provider = json!({"type": "openai", "baseUrl": models.url(), "models": ["m"]});
    let gateway = behind(
        &[("HTTP_PROXY", &proxy.url())],
        json!({"providers": {"p": provider}, "telemetry": {"otlpEndpoint": collector.url()}}),
    );
    gateway.admin().http("POST", "/v1/chat/completions").body(r#"{"model":"m"}"#).send().ok();
    gateway.client(Kind::Bare).call("absent", json!({}));
    collector.wait_for_hits(1);
    assert!(proxy.was_asked_for(&models.url()) && proxy.was_asked_for(&collector.url()));
}

#[test]
fn a_proxy_that_fails_is_named_without_its_password_and_nothing_is_sent() {
    let (fixture, down) = (Fixture::http(Script::default()), Port::reserve());
    let (strict, mute) = (Proxy::demanding("bob:right"), Stub::new(|_, _| {}));
    let [doubting, forbidding] =
        [401, 403].map(|status| Stub::new(move |_, reply| reply.json(status, &json!({}))));
    let login = |url: String| url.replace("://", "://bob:hunter2@");
    let cases = [
        (strict.url(), "wants credentials (HTTP 407)"),
        (login(strict.url()), "refused the credentials (HTTP 407)"),
        (login(doubting.url()), "refused the credentials (HTTP 401)"),
        (login(forbidding.url()), "answered HTTP 403 to CONNECT 127.0.0.1:"),
        (login(mute.url()), "hung up"),
        (login(format!("http://{}", down.address())), "cannot be reached"),
        (login(format!("socks5://{}", strict.address())), "names a socks5:// proxy"),
    ];
    each(cases, |(url, cause)| {
        let gateway =
            behind(&[("HTTP_PROXY", &url)], json!({"mcpServers": {"fx": fixture.entry()}}));
        let error = gateway.wait_for_state("fx", "backoff")["lastError"].to_string();
        for words in ["could not connect", "HTTP_PROXY", cause] {
            assert!(error.contains(words), "{error}");
        }
        assert!(!(error + &gateway.log()).contains("hunter2"));
    });
    assert_eq!(fixture.traffic(), []);
}
