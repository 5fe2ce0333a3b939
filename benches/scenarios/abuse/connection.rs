//! Implements an HTTP/1.1 client connection whose every read and write is up to its caller.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::client::Request;

/// One connection to the gateway.
pub struct Connection(BufReader<TcpStream>);

/// The head of a response.
pub struct Head {
    pub status: u16,
    pub session: Option<String>,
    /// The length of the body, or `None` if it is chunked.
    length: Option<usize>,
}

impl Connection {
    /// Connects to the address.
    pub async fn open(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    /// Writes all of these bytes.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await
    }

    /// Returns the bytes that come next, without taking them. The end of the connection is an error.
    pub async fn peek(&mut self) -> io::Result<&[u8]> {
        match self.0.fill_buf().await? {
            [] => Err(io::ErrorKind::UnexpectedEof.into()),
            bytes => Ok(bytes),
        }
    }

    /// Takes one buffer of at most 8 KiB, and drops it.
    pub async fn skip(&mut self) -> io::Result<()> {
        let length = self.peek().await?.len();
        self.0.consume(length);
        Ok(())
    }

    /// Reads and drops all that comes, until the connection ends.
    pub async fn closed(&mut self) -> io::Error {
        loop {
            if let Err(error) = self.skip().await {
                return error;
            }
        }
    }

    /// Sends a request, and reads the head of its response.
    pub async fn start(&mut self, request: &Request) -> io::Result<Head> {
        self.write(request.on_the_wire().as_bytes()).await?;
        self.head().await
    }

    /// Sends a request, and reads all of its response.
    pub async fn exchange(&mut self, request: &Request) -> io::Result<(Head, Vec<u8>)> {
        let head = self.start(request).await?;
        let body = self.body(&head).await?;
        Ok((head, body))
    }

    /// Reads the head of a response.
    pub async fn head(&mut self) -> io::Result<Head> {
        let status = self.line().await?.split(' ').nth(1).and_then(|code| code.parse().ok());
        let status = status.ok_or_else(|| io::Error::other("a response has no status"))?;
        let mut head = Head { status, session: None, length: Some(0) };
        while let Some((name, value)) = self.line().await?.split_once(": ") {
            match &*name.to_ascii_lowercase() {
                "content-length" => head.length = Some(value.parse().map_err(io::Error::other)?),
                "transfer-encoding" => head.length = None,
                "mcp-session-id" => head.session = Some(value.into()),
                _ => {}
            }
        }
        Ok(head)
    }

    /// Reads the body that follows this head.
    pub async fn body(&mut self, head: &Head) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        if let Some(length) = head.length {
            self.append(&mut body, length).await?;
            return Ok(body);
        }
        loop {
            let length =
                usize::from_str_radix(&self.line().await?, 16).map_err(io::Error::other)?;
            self.append(&mut body, length).await?;
            self.line().await?;
            if length == 0 {
                return Ok(body);
            }
        }
    }

    async fn append(&mut self, body: &mut Vec<u8>, length: usize) -> io::Result<()> {
        body.reserve(length);
        let read = (&mut self.0).take(length as u64).read_to_end(body).await?;
        if read == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        Ok(line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?.into())
    }
}
