//! Provides a fixture server, with its script and event log. A stdio one is started by the gateway, as often
//! as it likes; an HTTP one is started here. Every process of it is killed when this is dropped.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::event_log::{EVENT_LOG_FILE, Entry, Start, gate_file, liveness_file};
use super::script::{AUTHORITY_FILE, SCRIPT_FILE};
use super::{Era, Event, Fault, Quirk, Received, Script, Signal, Transport, eventually, signal};

/// Lists every transport, in each era that has it.
pub const SERVER_KINDS: [(Transport, Era); 5] = [
    (Transport::Stdio, Era::Legacy),
    (Transport::Stdio, Era::Modern),
    (Transport::Http, Era::Legacy),
    (Transport::Http, Era::Modern),
    (Transport::Sse, Era::Legacy),
];

/// Lists the kinds of server that the gateway reaches by a URL.
pub const REMOTE_KINDS: [(Transport, Era); 3] = [SERVER_KINDS[2], SERVER_KINDS[3], SERVER_KINDS[4]];

/// Returns a minimal definition of a tool.
pub fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

impl Script {
    /// Adds a quirk.
    pub fn quirk(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    /// Sets the fault for a method.
    pub fn fault(mut self, method: &str, fault: Fault) -> Self {
        self.faults.insert(method.into(), fault);
        self
    }

    /// Makes the server list tools with these names.
    pub fn listing(self, names: &[&str]) -> Self {
        Self { tools: Some(names.iter().copied().map(tool).collect()), ..self }
    }

    /// Sets the label that the server puts into its replies.
    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }
}

impl Fault {
    /// Returns a fault that answers with this JSON-RPC error.
    pub fn error(code: i64) -> Self {
        Self::Error { code, message: "Scripted error".into() }
    }

    /// Returns a fault that answers with this text.
    pub fn raw(text: &str) -> Self {
        Self::Raw { text: text.into() }
    }

    /// Returns a fault that answers with this HTTP status.
    pub fn status(status: u16) -> Self {
        Self::Http { status, headers: Vec::new(), body: "Scripted failure".into() }
    }

    /// Returns a fault that holds the answer until this gate opens.
    pub fn gate(name: &str) -> Self {
        Self::Gate { name: name.into() }
    }
}

impl Received {
    /// Returns the message as JSON, or null for a GET or DELETE.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// Returns the value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

/// A loopback port that is reserved for the test. It refuses connections unless a fixture listens on it.
pub struct Port(TcpSocket);

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // Only now, or the system could pick a port that another test shares in the same way.
        socket.set_reuseaddr(true).unwrap();
        socket.set_reuseport(true).unwrap();
        Self(socket)
    }

    /// Returns the port's address.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

/// A fixture server that a test controls and observes.
pub struct Fixture {
    transport: Transport,
    era: Era,
    dir: TempDir,
    pub(super) port: Port,
    /// This is the server's URL, which is empty on stdio.
    pub url: String,
    listener: Option<Child>,
}

/// These methods set up and control the server.
impl Fixture {
    /// Creates a server with the default script.
    pub fn new(transport: Transport, era: Era) -> Self {
        Self::scripted(transport, era, Script::default())
    }

    /// Creates a legacy stdio server, the most common kind.
    pub fn stdio(script: Script) -> Self {
        Self::scripted(Transport::Stdio, Era::Legacy, script)
    }

    /// Creates a legacy Streamable HTTP server.
    pub fn http(script: Script) -> Self {
        Self::scripted(Transport::Http, Era::Legacy, script)
    }

    /// Creates a server with this script.
    pub fn scripted(transport: Transport, era: Era, script: Script) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
        let mut fixture = Self { transport, era, dir, port, url: String::new(), listener: None };
        fixture.set_script(&script);
        if transport != Transport::Stdio {
            fixture.listen();
        }
        fixture
    }

    /// Returns the path of the fixture's binary.
    pub fn program() -> PathBuf {
        let path = Path::new(env!("CARGO_BIN_EXE_greenroom")).with_file_name("examples/fixture");
        assert!(
            path.exists(),
            "run `cargo test` with no --test, or `cargo build --examples` first"
        );
        path
    }

    /// Returns the arguments that run this server.
    pub fn args(&self) -> Vec<String> {
        let args =
            json!(["--era", self.era, "--transport", self.transport, "--dir", self.dir.path()]);
        serde_json::from_value(args).unwrap()
    }

    /// Returns its entry in `mcpServers`.
    pub fn entry(&self) -> Value {
        match self.transport {
            Transport::Stdio => json!({"command": Self::program(), "args": self.args()}),
            Transport::Http => json!({"url": self.url}),
            Transport::Sse => json!({"url": self.url, "type": "sse"}),
        }
    }

    /// Returns what `caFile` must name to trust a server with `Quirk::Tls`.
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

    /// Changes the script, from the next message or start on. Nothing is announced.
    pub fn rescript(&self, change: impl FnOnce(&mut Script)) {
        let mut script =
            serde_json::from_slice(&fs::read(self.file(SCRIPT_FILE)).unwrap()).unwrap();
        change(&mut script);
        self.set_script(&script);
    }

    /// Replaces the script.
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

    /// Releases whatever waits at this gate.
    pub fn open_gate(&self, name: &str) {
        File::create(self.file(&gate_file(name))).unwrap();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

/// These methods read the event log.
impl Fixture {
    /// Returns every entry of the event log.
    pub fn event_log(&self) -> Vec<Entry> {
        let bytes = fs::read(self.file(EVENT_LOG_FILE)).unwrap_or_default();
        let whole =
            bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        whole.map(|line| serde_json::from_slice(line).unwrap()).collect()
    }

    /// Returns every recorded event.
    pub fn events(&self) -> Vec<Event> {
        self.event_log().into_iter().map(|entry| entry.event).collect()
    }

    /// Waits for a matching event and returns it.
    #[track_caller]
    pub fn wait_for_event(&self, wanted: impl Fn(&Event) -> bool) -> Event {
        eventually("the fixture records an event", || self.events().into_iter().find(&wanted))
    }

    /// Returns every line or HTTP request, in order of arrival.
    pub fn traffic(&self) -> Vec<Received> {
        let received = |event| if let Event::Received(it) = event { Some(it) } else { None };
        self.events().into_iter().filter_map(received).collect()
    }

    /// Returns the method of each request and notification, in order of arrival.
    pub fn methods(&self) -> Vec<String> {
        self.traffic().iter().filter_map(|it| Some(it.json()["method"].as_str()?.into())).collect()
    }

    /// Returns the messages that arrived with this method.
    pub fn received(&self, method: &str) -> Vec<Received> {
        self.traffic().into_iter().filter(|it| it.json()["method"] == method).collect()
    }

    /// Waits until at least `count` messages with this method have arrived.
    #[track_caller]
    pub fn wait_for(&self, count: usize, method: &str) -> Vec<Received> {
        let what = format!("the fixture has received {count} {method}");
        eventually(&what, || Some(self.received(method)).filter(|all| all.len() >= count))
    }

    /// Returns the record of each start.
    pub fn starts(&self) -> Vec<Start> {
        let start = |event| if let Event::Started(it) = event { Some(it) } else { None };
        self.events().into_iter().filter_map(start).collect()
    }

    /// Returns the server processes that are alive, oldest first.
    pub fn running(&self) -> Vec<u32> {
        self.alive(|event| matches!(event, Event::Started(_)))
    }

    /// Returns the ids of the grandchild processes that are alive.
    pub fn running_grandchildren(&self) -> Vec<u32> {
        self.alive(|event| *event == Event::GrandchildStarted)
    }

    /// Returns whether this fixture process is alive.
    pub fn is_alive(&self, pid: u32) -> bool {
        File::open(self.file(&liveness_file(pid)))
            .is_ok_and(|liveness_lock| liveness_lock.try_lock_shared().is_err())
    }

    fn alive(&self, birth: impl Fn(&Event) -> bool) -> Vec<u32> {
        let born = self.event_log().into_iter().filter(|entry| birth(&entry.event));
        born.map(|entry| entry.pid).filter(|pid| self.is_alive(*pid)).collect()
    }
}

impl Drop for Fixture {
    /// A process too young to be in the event log exits by itself once the folder is gone.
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
