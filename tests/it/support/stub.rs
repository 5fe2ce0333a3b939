//! Runs an HTTP server inside the test, for peers that are not MCP servers, such as model providers
//! and span collectors.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::eventually;

/// A request that the stub has received.
#[derive(Clone, Debug)]
pub struct Hit {
    pub verb: String,
    /// The path, with its query.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// The number of requests that came before it.
    pub number: usize,
}

impl Hit {
    /// Returns a header's value. `name` must be in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(each, _)| each == name).map(|(_, value)| value.as_str())
    }

    /// Parses the body as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// Writes one response. The connection closes after it.
pub struct Responder(TcpStream);

impl Responder {
    /// Writes the status and the headers. The body follows in chunks, until [`Self::end`].
    pub fn head(&mut self, status: u16, headers: &[(&str, &str)]) {
        let lines: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ntransfer-encoding: chunked\r\n{lines}\r\n"
        );
        self.0.write_all(head.as_bytes()).ok();
    }

    /// Writes one chunk of the body.
    pub fn chunk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.0
            .write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
            .ok();
    }

    /// Ends the body.
    pub fn end(&mut self) {
        self.chunk("");
    }

    /// Writes a whole response with a JSON body.
    pub fn json(&mut self, status: u16, body: &Value) {
        self.head(status, &[("content-type", "application/json")]);
        self.chunk(body.to_string());
        self.end();
    }

    /// Returns when the gateway closes the connection.
    pub fn wait_for_hang_up(&mut self) {
        self.0.read_to_end(&mut Vec::new()).ok();
    }
}

/// A server on loopback that records each request, and answers it with a function of the test's.
pub struct Stub {
    address: SocketAddr,
    hits: Arc<Mutex<Vec<Hit>>>,
}

impl Stub {
    /// Starts a stub. `answer` runs on a thread of its own for each request.
    pub fn new(answer: impl Fn(&Hit, &mut Responder) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stub = Self { address: listener.local_addr().unwrap(), hits: Arc::default() };
        let (hits, answer) = (stub.hits.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (hits, answer) = (hits.clone(), answer.clone());
                std::thread::spawn(move || {
                    let Some(mut hit) = read(&stream) else { return };
                    let mut all = hits.lock();
                    hit.number = all.len();
                    all.push(hit.clone());
                    drop(all);
                    stream.set_nodelay(true).ok();
                    let mut responder = Responder(stream);
                    answer(&hit, &mut responder);
                    responder.0.shutdown(Shutdown::Both).ok();
                });
            }
        });
        stub
    }

    /// Returns the stub's base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the requests so far, oldest first.
    pub fn hits(&self) -> Vec<Hit> {
        self.hits.lock().clone()
    }

    /// Waits until there have been at least `count` requests, and returns them.
    #[track_caller]
    pub fn wait_for_hits(&self, count: usize) -> Vec<Hit> {
        eventually("the stub is called", || Some(self.hits()).filter(|hits| hits.len() >= count))
    }
}

fn read(stream: &TcpStream) -> Option<Hit> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let [verb, path, _] = head.first()?.split(' ').collect::<Vec<_>>()[..] else { return None };
    let pairs = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers = pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut hit =
        Hit { verb: verb.into(), path: path.into(), headers, body: Vec::new(), number: 0 };
    hit.body = vec![0; hit.header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut hit.body).ok()?;
    Some(hit)
}
