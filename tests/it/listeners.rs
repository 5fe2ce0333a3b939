//! Tests the gateway's own sockets: TLS, the admin listener, and what it tells a service manager.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::*;

type Identity = CertifiedKey<KeyPair>;
type TlsSocket = StreamOwned<ClientConnection, TcpStream>;

fn identity() -> Identity {
    rcgen::generate_simple_self_signed(["localhost".into()]).unwrap()
}

fn install(gateway: &Gateway, identity: &Identity) {
    gateway.write("cert.pem", &identity.cert.pem());
    gateway.write("key.pem", &identity.signing_key.serialize_pem());
}

fn tls() -> Value {
    json!({"tls": {"cert": "cert.pem", "key": "key.pem"}})
}

fn secure(identity: &Identity, more: Value) -> Gateway {
    let mut gateway = Gateway::prepare();
    install(&gateway, identity);
    gateway.write_config(&tls().with(more));
    gateway.launch();
    gateway
}

/// Returns the address in the banner's line that starts with `label`.
fn address(gateway: &Gateway, label: &str) -> SocketAddr {
    let banner = gateway.banner();
    let line = banner.lines().find(|line| line.trim_start().starts_with(label)).expect(&banner);
    line.split('/').nth(2).unwrap().parse().unwrap()
}

/// Connects with trust in this one certificate, and prefers HTTP/2 as browsers and curl do.
fn connect(address: SocketAddr, trusted: &Identity) -> io::Result<TlsSocket> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    let mut config = ClientConfig::builder_with_provider(greenroom_net::http::crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let mut client =
        ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    client.complete_io(&mut socket)?;
    Ok(StreamOwned::new(client, socket))
}

/// Sends a request as the admin, and returns the whole response as text.
fn ask(gateway: &Gateway, mut socket: TlsSocket, route: &str, body: &str) -> String {
    let (key, length) = (gateway.admin_key(), body.len());
    let head = format!("host: gw.test\r\nx-api-key: {key}\r\ncontent-length: {length}");
    write!(socket, "{route} HTTP/1.1\r\n{head}\r\nconnection: close\r\n\r\n{body}").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

fn ask_securely(gateway: &Gateway, trusted: &Identity, route: &str) -> String {
    ask(gateway, connect(address(gateway, "MCP"), trusted).unwrap(), route, "")
}

#[test]
fn with_tls_calls_flow_over_https_and_not_over_http() {
    let (fixture, identity) = (Fixture::stdio(Script::default()), identity());
    let gateway = secure(&identity, json!({"mcpServers": {"fx": fixture.entry()}}));
    assert!(gateway.banner().starts_with("Greenroom is listening on https://"));

    let socket = connect(address(&gateway, "MCP"), &identity).unwrap();
    assert_eq!(socket.conn.alpn_protocol(), Some(&b"http/1.1"[..]));
    let params = json!({"name": "fx_echo", "arguments": {"text": "sealed"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let reply = ask(&gateway, socket, "POST /mcp", &call.to_string());
    assert!(reply.contains(r#""text":"sealed""#), "{reply}");

    let directory = ask_securely(&gateway, &identity, "GET /v1/mcp/servers");
    assert!(directory.contains("https://gw.test/mcp/fx"), "{directory}");

    let mut plain = TcpStream::connect(address(&gateway, "MCP")).unwrap();
    plain.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    let mut refusal = Vec::new();
    plain.read_to_end(&mut refusal).ok();
    assert!(!refusal.starts_with(b"HTTP"));
}

#[test]
fn a_renewed_certificate_is_served_while_open_connections_live_on() {
    let (old, new) = (identity(), identity());
    let gateway = secure(&old, json!({}));
    let open = connect(address(&gateway, "MCP"), &old).unwrap();
    install(&gateway, &new);
    eventually("the new certificate is served", || connect(address(&gateway, "MCP"), &new).is_ok());
    assert!(connect(address(&gateway, "MCP"), &old).is_err());
    assert!(ask(&gateway, open, "GET /healthz", "").starts_with("HTTP/1.1 200"));
}

#[test]
fn half_a_renewal_keeps_the_old_certificate_until_the_other_half_comes() {
    let (old, new) = (identity(), identity());
    let gateway = secure(&old, json!({}));
    gateway.write("cert.pem", &new.cert.pem());
    eventually("the cause is logged", || gateway.log().contains("key.pem does not match"));
    assert!(ask_securely(&gateway, &old, "GET /readyz").starts_with("HTTP/1.1 200"));
    gateway.write("key.pem", &new.signing_key.serialize_pem());
    eventually("the new certificate is served", || connect(address(&gateway, "MCP"), &new).is_ok());
}

#[test]
fn a_pair_that_cannot_serve_stops_the_start_with_its_cause() {
    let own = identity();
    let (cert, key) = (own.cert.pem(), own.signing_key.serialize_pem());
    let pem = |label: &str| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    let cases = [
        (json!({"cert": "cert.pem"}), "needs both `cert` and `key`"),
        (json!({"cert": "absent.pem", "key": "key.pem"}), "cannot read"),
        (json!({"cert": "key.pem", "key": "cert.pem"}), "must hold a PEM certificate"),
        (json!({"cert": "cert.pem", "key": "locked.pem"}), "no passphrase"),
        (json!({"cert": "cert.pem", "key": "junk-key.pem"}), "must be RSA"),
        (json!({"cert": "junk-cert.pem", "key": "key.pem"}), "not a valid X.509"),
        (json!({"cert": "backwards.pem", "key": "key.pem"}), "match the first certificate"),
        (json!({"cert": "cert.pem", "key": key}), "takes the path"),
    ];
    each(0..cases.len(), |case| {
        let (tls, cause) = &cases[case];
        let mut gateway = Gateway::prepare();
        install(&gateway, &own);
        gateway.write("locked.pem", &pem("ENCRYPTED PRIVATE KEY"));
        gateway.write("junk-key.pem", &pem("PRIVATE KEY"));
        gateway.write("junk-cert.pem", &pem("CERTIFICATE"));
        gateway.write("backwards.pem", &(identity().cert.pem() + &cert));
        gateway.write_config(&json!({"tls": tls}));
        assert!(gateway.try_launch().is_err());
        let log = gateway.log();
        assert!(log.contains("greenroom.yaml:") && log.contains(cause), "{log}");
        assert!(!log.contains(key.lines().nth(1).unwrap()), "{log}");
    });
}

#[test]
fn one_file_saved_on_windows_may_hold_both_key_and_certificate() {
    let (mut gateway, identity) = (Gateway::prepare(), identity());
    let both = format!("\u{feff}{}{}", identity.signing_key.serialize_pem(), identity.cert.pem());
    gateway.write("both.pem", &both.replace('\n', "\r\n"));
    gateway.write_config(&json!({"tls": {"cert": "both.pem", "key": "both.pem"}}));
    gateway.launch();
    assert!(ask_securely(&gateway, &identity, "GET /healthz").starts_with("HTTP/1.1 200"));
}

#[test]
fn turning_tls_or_the_admin_listener_on_or_off_waits_for_a_restart() {
    let identity = identity();
    let plain = Gateway::start(json!({}));
    install(&plain, &identity);
    plain.write_config(&tls().with(json!({"adminListen": "127.0.0.1:0"})));
    let reloaded = plain.admin().post("/admin/api/reload").ok();
    assert_eq!(reloaded["needsRestart"], json!(["adminListen", "tls"]));
    plain.admin().get("/admin/api/servers").ok();

    let secure = secure(&identity, json!({}));
    secure.write_config(&json!({}));
    let reloaded = ask_securely(&secure, &identity, "POST /admin/api/reload");
    assert!(reloaded.contains(r#""needsRestart":["tls"]"#), "{reloaded}");
    assert!(ask_securely(&secure, &identity, "GET /healthz").starts_with("HTTP/1.1 200"));
}

#[test]
fn the_admin_listener_alone_has_the_admin_routes_and_both_have_the_probes() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::start(
        json!({"adminListen": "127.0.0.1:0", "mcpServers": {"fx": fixture.entry()}}),
    );
    let status = |label, path| {
        let request = Request::new(address(&gateway, label), "GET", path);
        request.key(&gateway.admin_key()).start().status()
    };
    for (path, on_main, on_admin) in [
        ("/healthz", 200, 200),
        ("/readyz", 200, 200),
        ("/v1/mcp/servers", 200, 404),
        ("/admin/api/servers", 404, 200),
        ("/metrics", 404, 200),
        ("/%61dmin/api/servers", 404, 200),
    ] {
        assert_eq!([status("MCP", path), status("Dashboard", path)], [on_main, on_admin], "{path}");
    }
    Request::new(address(&gateway, "Dashboard"), "GET", "/admin/api/servers")
        .send()
        .assert_status(401);
    gateway.client(Kind::Modern).assert_echoes("fx_echo");
}

#[test]
fn the_admin_listener_speaks_tls_too() {
    let identity = identity();
    let gateway = secure(&identity, json!({"adminListen": "127.0.0.1:0"}));
    let socket = connect(address(&gateway, "Dashboard"), &identity).unwrap();
    assert!(ask(&gateway, socket, "GET /admin/api/servers", "").starts_with("HTTP/1.1 200"));
}

#[test]
fn an_admin_address_that_cannot_be_had_stops_the_start() {
    let holder = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap();
    let cases = [
        (json!({"adminListen": taken}), format!("cannot listen on {taken}")),
        (json!({"adminListen": taken, "listen": taken}), "needs another port".into()),
    ];
    each(cases, |(config, cause)| {
        let mut gateway = Gateway::prepare();
        gateway.write_config(&config);
        assert!(gateway.try_launch().is_err());
        assert!(gateway.log().contains(&cause), "{}", gateway.log());
    });
}

fn notification(manager: &UnixDatagram) -> String {
    manager.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut message = [0; 4096];
    let length = manager.recv(&mut message).unwrap();
    String::from_utf8(message[..length].into()).unwrap()
}

fn managed(config: &Value) -> (Gateway, UnixDatagram) {
    let mut gateway = Gateway::prepare();
    let manager = UnixDatagram::bind(gateway.path("notify")).unwrap();
    gateway.set_env("NOTIFY_SOCKET", gateway.path("notify").to_str().unwrap());
    gateway.write_config(config);
    gateway.launch();
    assert!(notification(&manager).starts_with("READY=1\n"));
    (gateway, manager)
}

#[test]
fn the_service_manager_hears_of_readiness_reloads_and_the_stop() {
    let (mut gateway, manager) = managed(&json!({"timeouts": {"drain": "70s"}}));
    gateway.keyless().get("/readyz").assert_status(200);

    gateway.signal(Signal::HUP);
    assert!(notification(&manager).starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(notification(&manager), "READY=1\nSTATUS=Serving");

    gateway.write_config(&json!({"listne": "127.0.0.1:0"}));
    assert!(notification(&manager).starts_with("RELOADING=1\n"));
    let refused = notification(&manager);
    assert!(refused.starts_with("READY=1\n") && refused.contains("listne"), "{refused}");

    assert!(gateway.stop(Signal::TERM).success());
    let stopping = notification(&manager);
    assert!(stopping.starts_with("STOPPING=1\n"), "{stopping}");
    assert!(stopping.ends_with("\nEXTEND_TIMEOUT_USEC=100000000"), "{stopping}");
}

#[test]
fn the_service_managers_socket_may_be_abstract() {
    use std::os::linux::net::SocketAddrExt;

    let mut gateway = Gateway::prepare();
    let name = gateway.path("notify").display().to_string();
    let socket = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
    let manager = UnixDatagram::bind_addr(&socket).unwrap();
    gateway.set_env("NOTIFY_SOCKET", &format!("@{name}"));
    gateway.write_config(&json!({}));
    gateway.launch();
    assert!(notification(&manager).starts_with("READY=1\n"));
}

#[test]
fn no_child_learns_of_the_service_managers_socket() {
    let fixture = Fixture::stdio(Script::default());
    let entry = fixture.entry().with(json!({"inheritEnv": true}));
    let (gateway, _manager) = managed(&json!({"mcpServers": {"fx": entry}}));
    gateway.wait_until_ready();
    assert!(!fixture.starts()[0].env.contains_key("NOTIFY_SOCKET"));
}
