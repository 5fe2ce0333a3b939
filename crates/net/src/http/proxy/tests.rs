//! Tests which proxy is chosen, and what passes through it after an upgrade.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::http::Target;

fn proxies(variables: &[(&str, &str)]) -> Proxies {
    let find = |name: &str| variables.iter().find(|(each, _)| *each == name);
    Proxies::read(|name| find(name).map(|(_, value)| value.to_string()))
}

fn url(text: &str) -> Url {
    text.parse().expect("a URL")
}

#[test]
fn the_scheme_picks_the_variable() {
    // For http, https, ws and wss.
    for (set, chosen) in [
        (&["HTTPS_PROXY"][..], ["", "HTTPS_PROXY", "HTTPS_PROXY", "HTTPS_PROXY"]),
        (&["HTTP_PROXY"], ["HTTP_PROXY", "", "HTTP_PROXY", ""]),
        (&["all_proxy", "ALL_PROXY"], ["all_proxy"; 4]),
        (&["ALL_PROXY", "http_proxy"], ["http_proxy", "ALL_PROXY", "http_proxy", "ALL_PROXY"]),
    ] {
        let proxies = proxies(&set.iter().map(|name| (*name, "proxy:1")).collect::<Vec<_>>());
        let [plain, secure] = ["http://example.com", "https://example.com"].map(url);
        let found = [
            proxies.for_requests(&plain),
            proxies.for_requests(&secure),
            proxies.for_websockets(&plain),
            proxies.for_websockets(&secure),
        ];
        assert_eq!(found.map(|proxy| proxy.map_or("", |it| &it.variable)), chosen, "{set:?}");
    }
    assert!(proxies(&[("http_proxy", " ")]).for_requests(&url("http://example.com")).is_none());
}

#[test]
fn no_proxy_takes_names_addresses_networks_and_ports() {
    for (list, host, is_exempt) in [
        ("*", "example.com", true),
        ("a.test, *", "10.0.0.1", true),
        ("example.com", "example.com", true),
        ("example.com", "a.b.example.com", true),
        ("example.com", "badexample.com", false),
        ("example.com", "example.com.test", false),
        (".example.com", "example.com", true),
        ("*.example.com", "a.example.com", true),
        ("a.test  Example.COM.,", "EXAMPLE.com.", true),
        (",.,", "example.com", false),
        ("example.com:443", "example.com", true),
        ("example.com:8443", "example.com", false),
        ("10.0.0.1", "10.0.0.1", true),
        ("10.0.0.1:444", "10.0.0.1:444", true),
        ("0.1", "10.0.0.1", false),
        ("10.1.2.3/8", "10.200.0.1", true),
        ("10.0.0.0/8", "11.0.0.1", false),
        ("fd00::1", "[fd00:0::1]", true),
        ("[fd00::1]:443", "[fd00::1]", true),
        ("fd00::/8", "[fd12::1]", true),
        ("fd00::1", "[fd00::2]", false),
    ] {
        let proxies = proxies(&[("HTTPS_PROXY", "proxy:1"), ("NO_PROXY", list)]);
        let chosen = proxies.for_requests(&url(&format!("https://{host}")));
        assert_eq!(chosen.is_none(), is_exempt, "{host} with {list}");
    }
}

#[test]
fn loopback_is_reached_only_through_a_proxy_on_loopback() {
    for host in ["127.0.0.1", "127.8.8.8", "localhost", "app.localhost", "[::1]", "0.0.0.0"] {
        let target = url(&format!("http://{host}"));
        let is_used = |proxy| proxies(&[("ALL_PROXY", proxy)]).for_requests(&target).is_some();
        let used = ["localhost:1", "[::1]:1", "proxy:1", "socks5://proxy:1"].map(is_used);
        assert_eq!(used, [true, true, false, false], "{host}");
    }
}

#[test]
fn a_password_is_read_whether_or_not_it_is_escaped() {
    for (value, login, port) in [
        ("proxy", None, 80),
        ("HTTP://proxy:3128/", None, 3128),
        ("bob@proxy:1", Some("bob:"), 1),
        ("http://bob:p%40ss%25@proxy:1", Some("bob:p@ss%"), 1),
        ("http://bob:12/a#b?c@d@proxy:1", Some("bob:12/a#b?c@d"), 1),
        ("bob:a://b@proxy:1", Some("bob:a://b"), 1),
    ] {
        let proxy = Proxy::parse(String::new(), value);
        let credentials = login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        assert_eq!(
            (proxy.scheme.as_str(), proxy.address, proxy.credentials),
            ("http", Some(("proxy".into(), port)), credentials),
            "{value}"
        );
    }
}

/// Plays the proxy, and then a server that upgrades and echoes. Returns the `CONNECT` line.
fn upgrade_and_echo(mut stream: &TcpStream, length: usize) -> std::io::Result<String> {
    let reader = stream;
    let head = || -> Vec<String> {
        let lines = BufReader::new(reader).lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).collect()
    };
    let connect = head().remove(0);
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
    let upgrade = head();
    let key = upgrade.iter().find_map(|line| line.strip_prefix("sec-websocket-key: "));
    let accept = actix_http::ws::hash_key(key.expect("a key").as_bytes());
    let start =
        b"HTTP/1.1 101 X\r\nupgrade: websocket\r\nconnection: upgrade\r\nsec-websocket-accept: ";
    stream.write_all(&[&start[..], &accept, b"\r\n\r\n"].concat())?;
    std::io::copy(&mut reader.take(length as u64), &mut stream)?;
    Ok(connect)
}

#[test]
fn a_plain_websocket_is_tunnelled_and_its_bytes_are_not_read_as_http() {
    const SENT: &[u8] = b"HTTP/1.1 103 X\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("an address").to_string();
    let peer = std::thread::spawn(move || upgrade_and_echo(&listener.accept()?.0, SENT.len()));
    let proxies = Box::leak(Box::new(proxies(&[("HTTPS_PROXY", &address)])));
    let gateway = url(&format!("http://{address}/tunnel"));
    let mut target = Target::new(&gateway, [], None).expect("a target");
    target.websocket_proxy = proxies.for_websockets(&gateway);

    let echo = actix_rt::System::new().block_on(async {
        let (_, framed) = target.websocket().connect().await.expect("an upgrade");
        let (mut socket, mut echo) = (framed.into_parts().io, Vec::new());
        socket.write_all(SENT).await.expect("a write");
        socket.read_to_end(&mut echo).await.expect("a read");
        echo
    });
    assert_eq!(echo, SENT);
    let connect = peer.join().expect("no panic").expect("no fault");
    assert_eq!(connect, format!("CONNECT {address} HTTP/1.1"));
}
