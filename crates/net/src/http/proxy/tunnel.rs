//! Opens a connection through a proxy, by `CONNECT`.
//!
//! Plain HTTP is tunnelled too. So whatever the proxy refuses was never sent, every status is the
//! server's own, and no stream is held back in the proxy's buffer.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Proxy, unbracketed};
use crate::http::CONNECT_TIMEOUT;
use crate::http::dial::dial;
use crate::http::socket::{MAX_HEAD, MAX_HEADERS};

/// The time that a proxy gets to open a tunnel. It ends before the whole connection times out, so
/// that the error can name the proxy.
const TUNNEL_TIMEOUT: Duration = CONNECT_TIMEOUT.saturating_sub(Duration::from_secs(1));

/// The reason why no connection was made through a proxy. It never holds the variable's value, or
/// any text of the proxy's.
#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("{0} must be like http://proxy.example.com:3128")]
    Malformed(String),
    #[error("{variable} names a {scheme}:// proxy, and only http:// proxies are supported")]
    Scheme { variable: String, scheme: String },
    #[error("the proxy at {address} ({variable}) {fault}")]
    Failed { variable: String, address: String, fault: ProxyFailure },
}

/// The way in which a well-configured proxy failed.
#[derive(Debug, thiserror::Error)]
pub enum ProxyFailure {
    #[error("cannot be reached: {0}")]
    Down(io::Error),
    #[error("opened no tunnel within {TUNNEL_TIMEOUT:?}")]
    Silent,
    #[error("hung up, or did not speak HTTP")]
    NotHttp,
    #[error("wants credentials (HTTP 407); give them as http://USER:PASSWORD@HOST:PORT")]
    NoCredentials,
    #[error("refused the credentials (HTTP {0})")]
    WrongCredentials(u16),
    #[error(
        "answered HTTP {status} to CONNECT {target}; to go round it, list the host in NO_PROXY"
    )]
    Refused { status: u16, target: String },
}

impl Proxy {
    /// Opens a tunnel to `target`, which is `host:port`. The proxy resolves the name.
    pub async fn tunnel(&self, target: &str) -> Result<TcpStream, ProxyError> {
        let variable = self.variable.clone();
        if self.scheme != "http" {
            return Err(ProxyError::Scheme { variable, scheme: self.scheme.clone() });
        }
        let Some((host, port)) = &self.address else { return Err(ProxyError::Malformed(variable)) };
        let open = async {
            let mut tcp = dial((unbracketed(host), *port)).await.map_err(ProxyFailure::Down)?;
            match self.send_connect(&mut tcp, target).await.ok_or(ProxyFailure::NotHttp)? {
                200..300 => Ok(tcp),
                // tinyproxy answers a wrong password with 401.
                status @ (401 | 407) if self.credentials.is_some() => {
                    Err(ProxyFailure::WrongCredentials(status))
                }
                407 => Err(ProxyFailure::NoCredentials),
                status => Err(ProxyFailure::Refused { status, target: target.into() }),
            }
        };
        let opened = timeout(TUNNEL_TIMEOUT, open).await.unwrap_or(Err(ProxyFailure::Silent));
        let address = format!("{host}:{port}");
        opened.map_err(|fault| ProxyError::Failed { variable, address, fault })
    }

    /// Sends `CONNECT`, and returns the final status. In HTTP and TLS we speak first, so this reads
    /// nothing of the server's.
    async fn send_connect(&self, tcp: &mut TcpStream, target: &str) -> Option<u16> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(credentials) = &self.credentials {
            request.extend(["Proxy-Authorization: ", credentials, "\r\n"]);
        }
        tcp.write_all((request + "\r\n").as_bytes()).await.ok()?;
        let mut reply = BytesMut::with_capacity(1024);
        while reply.len() < MAX_HEAD {
            match head(&reply).ok()? {
                Some((100..200, length)) => reply.advance(length),
                Some((status, _)) => return Some(status),
                None if tcp.read_buf(&mut reply).await.ok()? == 0 => break,
                None => {}
            }
        }
        None
    }
}

/// Returns the status and the length of a response's head, once it is whole.
fn head(bytes: &[u8]) -> Result<Option<(u16, usize)>, httparse::Error> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    Ok(match head.parse(bytes)? {
        httparse::Status::Complete(length) => head.code.map(|status| (status, length)),
        httparse::Status::Partial => None,
    })
}
