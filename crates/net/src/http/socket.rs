//! Provides the connection under awc, which corrects two things that awc misreads.
//!
//! It takes a 1xx for the final response and pools the connection, so that the next request gets
//! this one's body. And it reads an HTTP/1.1 body that ends with the connection as empty. Here
//! interim heads are dropped, and such a response is relabelled HTTP/1.0, which awc reads to its end.
//! The heads must be plain text for that, so TLS is set up here too.

use std::fmt;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_rt::net::{ActixStream, Ready};
use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
use awc::http::Uri;
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::either::Either;

use super::ConnectOptions;
use super::dial::dial;
use super::idle::IdleTimer;

/// The maximum size of a response's head, in bytes.
pub const MAX_HEAD: usize = 64 << 10;
/// The maximum number of headers in a response.
pub const MAX_HEADERS: usize = 96;

/// A TCP or TLS connection that corrects the heads of responses.
pub struct Socket {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    phase: Phase,
    /// The bytes that were read from the stream and not yet passed on.
    held: BytesMut,
    /// The idle time of the connection's pool, which each read resets.
    idle_timer: IdleTimer,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// A request has gone out, and the head of its final response has not come in.
    AwaitingHead,
    /// The connection is in a body, or between requests.
    Passing,
    /// The bytes are no longer HTTP, since a 101 has come.
    Upgraded,
}

/// Connects to a server, directly or through a proxy, and sets up TLS.
pub async fn connect(
    to: ConnectInfo<Uri>,
    ConnectOptions { tls, proxy, egress, .. }: ConnectOptions,
    idle_timer: IdleTimer,
) -> Result<Connection<Uri, Socket>, ConnectError> {
    let host = to.hostname().trim_matches(['[', ']']);
    let open = async {
        let tls = match tls {
            Some(trust) => Some(trust.config().await?),
            None => None,
        };
        let tcp = match (proxy, egress) {
            (None, None) => dial((host, to.port())).await?,
            (None, Some(egress)) => dial(&egress.resolve(host, to.port()).await?[..]).await?,
            (Some(proxy), egress) => {
                if let Some(egress) = egress {
                    egress.check_for_proxy(host).await?;
                }
                let target = format!("{}:{}", to.hostname(), to.port());
                proxy.tunnel(&target).await.map_err(io::Error::other)?
            }
        };
        let Some(config) = tls else { return Ok(Either::Left(tcp)) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Either::Right(Box::new(TlsConnector::from(config).connect(name, tcp).await?)))
    };
    let stream = open.await.map_err(ConnectError::Io)?;
    let socket = Socket { stream, phase: Phase::Passing, held: BytesMut::new(), idle_timer };
    Ok(Connection::new(to.request().clone(), socket))
}

enum Head {
    Partial,
    Interim { length: usize },
    Final { then: Phase },
}

fn inspect(bytes: &mut [u8]) -> Head {
    let mut headers = [MaybeUninit::uninit(); MAX_HEADERS];
    let mut head = httparse::Response::new(&mut []);
    let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
        &mut head,
        bytes,
        &mut headers,
    );
    match (parsed, head.code) {
        (Ok(httparse::Status::Partial), _) if bytes.len() < MAX_HEAD => Head::Partial,
        (Ok(httparse::Status::Complete(length)), Some(100 | 102..=199)) => Head::Interim { length },
        (Ok(httparse::Status::Complete(_)), Some(101)) => Head::Final { then: Phase::Upgraded },
        (Ok(httparse::Status::Complete(_)), _) => {
            let has =
                |name: &str| head.headers.iter().any(|each| each.name.eq_ignore_ascii_case(name));
            let framed = has("content-length") || has("transfer-encoding");
            if !framed && bytes.starts_with(b"HTTP/1.1") {
                bytes[7] = b'0';
            }
            Head::Final { then: Phase::Passing }
        }
        // awc reports what is wrong with it.
        _ => Head::Final { then: Phase::Passing },
    }
}

impl Socket {
    fn tcp(&self) -> &TcpStream {
        match &self.stream {
            Either::Left(tcp) => tcp,
            Either::Right(tls) => tls.get_ref().0,
        }
    }

    fn poll_stream(&mut self, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        match ready!(Pin::new(&mut self.stream).poll_read(cx, buf)) {
            // Many servers close without a TLS goodbye. HTTP and JSON both notice a cut-off body.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            result => Poll::Ready(result),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.idle_timer.reset();
        let start = buf.filled().len();
        while this.phase == Phase::AwaitingHead {
            ready!(this.poll_stream(cx, buf))?;
            let fresh = &mut buf.filled_mut()[start..];
            if fresh.is_empty() {
                this.phase = Phase::Passing;
                return Poll::Ready(Ok(()));
            }
            // Nearly always the whole head comes in one read, and passes without a copy.
            if this.held.is_empty()
                && let Head::Final { then } = inspect(fresh)
            {
                this.phase = then;
                return Poll::Ready(Ok(()));
            }
            this.held.extend_from_slice(fresh);
            buf.set_filled(start);
            this.phase = loop {
                match inspect(&mut this.held) {
                    Head::Interim { length } => this.held.advance(length),
                    Head::Partial => break Phase::AwaitingHead,
                    Head::Final { then } => break then,
                }
            };
        }
        if this.held.is_empty() {
            return this.poll_stream(cx, buf);
        }
        buf.put_slice(&this.held.split_to(this.held.len().min(buf.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.phase == Phase::Passing {
            self.phase = Phase::AwaitingHead;
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl ActixStream for Socket {
    fn poll_read_ready(&self, cx: &mut Context) -> Poll<io::Result<Ready>> {
        ActixStream::poll_read_ready(self.tcp(), cx)
    }

    fn poll_write_ready(&self, cx: &mut Context) -> Poll<io::Result<Ready>> {
        ActixStream::poll_write_ready(self.tcp(), cx)
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.tcp().fmt(formatter)
    }
}
