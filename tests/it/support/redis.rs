//! Provides a real Redis, on a port of its own. It is killed when dropped.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Port, Signal, eventually, program, signal};

/// A Redis process and its port.
pub struct Redis {
    port: Port,
    dir: TempDir,
    process: Option<Child>,
}

impl Redis {
    /// Reserves a port, and does not start Redis yet.
    pub fn prepare() -> Self {
        Self { port: Port::reserve(), dir: TempDir::new().unwrap(), process: None }
    }

    /// Starts Redis.
    pub fn start() -> Self {
        let mut redis = Self::prepare();
        redis.launch(&[]);
        redis
    }

    /// Launches Redis with these arguments, on the same port each time. Unless `args` say otherwise, it
    /// saves nothing.
    pub fn launch(&mut self, args: &[&str]) {
        self.launch_from(&[], args);
    }

    /// Starts a sentinel, which knows `primary` as `main`.
    pub fn watching(primary: &Self) -> Self {
        let (mut sentinel, port) = (Self::prepare(), primary.port());
        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 1\nsentinel down-after-milliseconds main 1000\n"
        );
        std::fs::write(sentinel.dir.path().join("sentinel.conf"), config).unwrap();
        sentinel.launch_from(&["sentinel.conf", "--sentinel"], &[]);
        sentinel
    }

    fn launch_from(&mut self, first: &[&str], args: &[&str]) {
        let port = self.port.address().port().to_string();
        let mut command = Command::new(program("redis-server"));
        command.args(first).args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).args(args);
        command.current_dir(self.dir.path()).stdin(Stdio::null()).stdout(Stdio::null());
        self.process = Some(command.spawn().expect("redis-server runs"));
        eventually("Redis listens", || TcpStream::connect(self.port.address()).is_ok());
    }

    /// Returns the port.
    pub fn port(&self) -> u16 {
        self.port.address().port()
    }

    /// Sends a command and returns the reply as it is on the wire.
    pub fn command(&self, line: &str) -> String {
        let (mut socket, mut reply) =
            (TcpStream::connect(self.port.address()).unwrap(), vec![0; 1 << 16]);
        socket.write_all(format!("{line}\r\n").as_bytes()).unwrap();
        let length = socket.read(&mut reply).unwrap();
        String::from_utf8_lossy(&reply[..length]).into()
    }

    /// Returns the URL for a config.
    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }

    /// Sends a signal to the process.
    pub fn signal(&self, which: Signal) {
        signal(self.process.as_ref().expect("a running Redis").id(), which);
    }

    /// Sends the signal and waits for the exit.
    pub fn stop(&mut self, which: Signal) {
        self.signal(which);
        self.process.take().unwrap().wait().unwrap();
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.stop(Signal::KILL);
        }
    }
}
