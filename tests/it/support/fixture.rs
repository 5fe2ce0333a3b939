//! A fixture server, with its script and journal. A stdio one is started by the gateway, as often as
//! it likes; an HTTP one is started here. Every process of it is killed when this is dropped.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::journal::{Entry, JOURNAL_FILE, Start, gate_file, pulse_file};
use super::script::{AUTHORITY_FILE, SCRIPT_FILE};
use super::{Era, Event, Fault, Quirk, Received, Script, Signal, Transport, eventually, signal};

/// Every transport, in each era that has it.
pub const SERVER_KINDS: [(Transport, Era); 5] = [
    (Transport::Stdio, Era::Legacy),
    (Transport::Stdio, Era::Modern),
    (Transport::Http, Era::Legacy),
    (Transport::Http, Era::Modern),
    (Transport::Sse, Era::Legacy),
];

/// Those that the gateway reaches by a URL.
pub const REMOTE_KINDS: [(Transport, Era); 3] = [SERVER_KINDS[2], SERVER_KINDS[3], SERVER_KINDS[4]];

pub fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

impl Script {
    pub fn quirk(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    pub fn fault(mut self, method: &str, fault: Fault) -> Self {
        self.faults.insert(method.into(), fault);
        self
    }

    pub fn listing(self, names: &[&str]) -> Self {
        Self { tools: Some(names.iter().copied().map(tool).collect()), ..self }
    }

    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }
}

impl Fault {
    pub fn error(code: i64) -> Self {
        Self::Error { code, message: "Scripted error".into() }
    }

    pub fn raw(text: &str) -> Self {
        Self::Raw { text: text.into() }
    }

    pub fn status(status: u16) -> Self {
        Self::Http { status, headers: Vec::new(), body: "Scripted failure".into() }
    }

    pub fn gate(name: &str) -> Self {
        Self::Gate { name: name.into() }
    }
}

impl Received {
    /// Null for a GET or DELETE.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

/// A loopback port that is ours. It refuses connections unless a fixture listens on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // Only now, or the system could pick a port that another test shares in the same way.
        socket.set_reuseaddr(true).unwrap();
        socket.set_reuseport(true).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

pub struct Fixture {
    transport: Transport,
    era: Era,
    dir: TempDir,
    pub(super) port: Port,
    /// Empty on stdio.
    pub url: String,
    listener: Option<Child>,
}

/// Setting up and steering.
impl Fixture {
    pub fn new(transport: Transport, era: Era) -> Self {
        Self::scripted(transport, era, Script::default())
    }

    /// A legacy stdio server, the most common kind.
    pub fn stdio(script: Script) -> Self {
        Self::scripted(Transport::Stdio, Era::Legacy, script)
    }

    /// A legacy Streamable HTTP server.
    pub fn http(script: Script) -> Self {
        Self::scripted(Transport::Http, Era::Legacy, script)
    }

    pub fn scripted(transport: Transport, era: Era, script: Script) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
        let mut fixture = Self { transport, era, dir, port, url: String::new(), listener: None };
        fixture.set_script(&script);
        if transport != Transport::Stdio {
            fixture.listen();
        }
        fixture
    }

    pub fn program() -> PathBuf {
        let path = Path::new(env!("CARGO_BIN_EXE_greenroom")).with_file_name("examples/fixture");
        assert!(
            path.exists(),
            "run `cargo test` with no --test, or `cargo build --examples` first"
        );
        path
    }

    pub fn args(&self) -> Vec<String> {
        let args =
            json!(["--era", self.era, "--transport", self.transport, "--dir", self.dir.path()]);
        serde_json::from_value(args).unwrap()
    }

    /// Its entry in `mcpServers`.
    pub fn entry(&self) -> Value {
        match self.transport {
            Transport::Stdio => json!({"command": Self::program(), "args": self.args()}),
            Transport::Http => json!({"url": self.url}),
            Transport::Sse => json!({"url": self.url, "type": "sse"}),
        }
    }

    /// What `caFile` must name to trust a server with `Quirk::Tls`.
    pub fn authority(&self) -> PathBuf {
        self.file(AUTHORITY_FILE)
    }

    /// Starts an HTTP server, on the same port each time.
    pub fn listen(&mut self) {
        let mut command = Command::new(Self::program());
        command.args(self.args()).arg("--listen").arg(self.port.address().to_string());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        self.stop_listening();
        let stdout = self.listener.insert(command.spawn().unwrap()).stdout.take().unwrap();
        self.url = BufReader::new(stdout).lines().next().expect("the fixture's URL").unwrap();
    }

    /// Kills an HTTP server.
    pub fn stop_listening(&mut self) {
        if let Some(mut process) = self.listener.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Holds from the next message or start on. Nothing is announced.
    pub fn rescript(&self, change: impl FnOnce(&mut Script)) {
        let mut script =
            serde_json::from_slice(&fs::read(self.file(SCRIPT_FILE)).unwrap()).unwrap();
        change(&mut script);
        self.set_script(&script);
    }

    pub fn set_script(&self, script: &Script) {
        fs::write(self.file("draft"), json!(script).to_string()).unwrap();
        fs::rename(self.file("draft"), self.file(SCRIPT_FILE)).unwrap();
    }

    /// Waits until there is a stream for it, then has every process announce that its tools changed.
    #[track_caller]
    pub fn announce_tools(&self) {
        self.wait_for_event(|event| *event == Event::Listening);
        self.running().into_iter().for_each(|pid| signal(pid, Signal::USR1));
    }

    pub fn open_gate(&self, name: &str) {
        File::create(self.file(&gate_file(name))).unwrap();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

/// Reading the journal.
impl Fixture {
    pub fn journal(&self) -> Vec<Entry> {
        let bytes = fs::read(self.file(JOURNAL_FILE)).unwrap_or_default();
        let whole =
            bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        whole.map(|line| serde_json::from_slice(line).unwrap()).collect()
    }

    pub fn events(&self) -> Vec<Event> {
        self.journal().into_iter().map(|entry| entry.event).collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, wanted: impl Fn(&Event) -> bool) -> Event {
        eventually("the fixture records an event", || self.events().into_iter().find(&wanted))
    }

    /// Every line or HTTP request, in order of arrival.
    pub fn traffic(&self) -> Vec<Received> {
        let received = |event| if let Event::Received(it) = event { Some(it) } else { None };
        self.events().into_iter().filter_map(received).collect()
    }

    /// The method of each request and notification, in order of arrival.
    pub fn methods(&self) -> Vec<String> {
        self.traffic().iter().filter_map(|it| Some(it.json()["method"].as_str()?.into())).collect()
    }

    pub fn received(&self, method: &str) -> Vec<Received> {
        self.traffic().into_iter().filter(|it| it.json()["method"] == method).collect()
    }

    /// Waits until at least `count` messages with this method have arrived.
    #[track_caller]
    pub fn wait_for(&self, count: usize, method: &str) -> Vec<Received> {
        let what = format!("the fixture has received {count} {method}");
        eventually(&what, || Some(self.received(method)).filter(|all| all.len() >= count))
    }

    pub fn starts(&self) -> Vec<Start> {
        let start = |event| if let Event::Started(it) = event { Some(it) } else { None };
        self.events().into_iter().filter_map(start).collect()
    }

    /// The server processes that are alive, oldest first.
    pub fn running(&self) -> Vec<u32> {
        self.alive(|event| matches!(event, Event::Started(_)))
    }

    pub fn running_grandchildren(&self) -> Vec<u32> {
        self.alive(|event| *event == Event::GrandchildStarted)
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        File::open(self.file(&pulse_file(pid))).is_ok_and(|pulse| pulse.try_lock_shared().is_err())
    }

    fn alive(&self, birth: impl Fn(&Event) -> bool) -> Vec<u32> {
        let born = self.journal().into_iter().filter(|entry| birth(&entry.event));
        born.map(|entry| entry.pid).filter(|pid| self.is_alive(*pid)).collect()
    }
}

impl Drop for Fixture {
    /// A process too young to be in the journal exits by itself once the folder is gone.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let methods = self.methods();
            let last = &methods[methods.len().saturating_sub(30)..];
            eprintln!("A {:?} {:?} fixture last received {last:?}", self.era, self.transport);
        }
        self.stop_listening();
        for pid in [self.running(), self.running_grandchildren()].concat() {
            signal(pid, Signal::KILL);
        }
    }
}
