//! Provides a forward proxy inside the test. It speaks only `CONNECT`, and only to this machine.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

/// A forward proxy that records the tunnels that it is asked for.
pub struct Proxy {
    address: SocketAddr,
    targets: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Starts a proxy that needs no credentials.
    pub fn open() -> Self {
        Self::start(None)
    }

    /// Starts a proxy that answers 407 to all who lack this `user:password`.
    pub fn demanding(login: &str) -> Self {
        Self::start(Some(format!("Proxy-Authorization: Basic {}", BASE64_STANDARD.encode(login))))
    }

    fn start(demanded: Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), targets: Arc::default() };
        let targets = proxy.targets.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (targets, demanded) = (targets.clone(), demanded.clone());
                std::thread::spawn(move || serve(&client, demanded, &targets));
            }
        });
        proxy
    }

    /// Returns the proxy's address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the proxy's URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the `host:port` of each `CONNECT` so far, granted or not.
    pub fn targets(&self) -> Vec<String> {
        self.targets.lock().clone()
    }

    /// Returns whether it was asked for a tunnel to this URL's host and port.
    pub fn was_asked_for(&self, url: &str) -> bool {
        self.targets().iter().any(|target| url.split('/').nth(2) == Some(target))
    }
}

fn serve(
    mut client: &TcpStream,
    demanded: Option<String>,
    targets: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(target) =
        head.first().and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next())
    else {
        return client.write_all(b"HTTP/1.1 405 Method Not Allowed\r\n\r\n");
    };
    targets.lock().push(target.into());
    if demanded.is_some_and(|line| !head.contains(&line)) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    }
    let port = target.rsplit(':').next().unwrap().parse().unwrap();
    let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else {
        return client.write_all(b"HTTP/1.1 502 Bad Gateway\r\n\r\n");
    };
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    std::thread::scope(|scope| {
        scope.spawn(|| pour(client, &server));
        pour(&server, client);
    });
    Ok(())
}

fn pour(mut from: &TcpStream, mut to: &TcpStream) {
    to.set_nodelay(true).ok();
    io::copy(&mut from, &mut to).ok();
    to.shutdown(Shutdown::Write).ok();
}
