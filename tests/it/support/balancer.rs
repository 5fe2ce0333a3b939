//! Runs a real nginx before three nodes, with the config that is shipped. It is killed when dropped.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Caller, Nodes, Port, eventually, key_of, program};

const SHIPPED: &str = include_str!("../../../deploy/cluster/nginx.conf");

/// A running nginx that balances requests over the nodes.
pub struct Balancer {
    port: Port,
    dir: TempDir,
    process: Child,
}

impl Balancer {
    /// Starts nginx in front of the nodes.
    pub fn before(nodes: &Nodes) -> Self {
        let (port, dir) = (Port::reserve(), TempDir::new().unwrap());
        let mut site = SHIPPED.replace("listen 7330", &format!("listen {}", port.address()));
        for (node, number) in nodes.iter().zip(1..) {
            site = site.replace(&format!("node{number}:7330"), &node.address.lock().to_string());
        }
        assert!(!site.contains(":7330 "), "every address is one of this test's");
        // The built-in paths are writable only by root.
        let paths = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
            .map(|purpose| format!("{purpose}_temp_path temp;"))
            .concat();
        let main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}";
        let config = dir.path().join("nginx.conf");
        fs::write(&config, format!("{main} http {{ access_log off; {paths}\n{site} }}")).unwrap();
        let log = fs::File::create(dir.path().join("log")).unwrap();
        let mut command = Command::new(program("nginx"));
        command.args(["-e", "stderr", "-p"]).arg(dir.path()).arg("-c").arg(config);
        let process = command.stdin(Stdio::null()).stderr(log).spawn().unwrap();
        let balancer = Self { port, dir, process };
        eventually("nginx listens", || TcpStream::connect(balancer.port.address()).is_ok());
        balancer
    }

    /// Returns the balancer's base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// Returns a caller that goes through the balancer with this user's key.
    pub fn user(&self, name: &str) -> Caller {
        Caller::new(Arc::new(Mutex::new(self.port.address()))).key(&key_of(name))
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            let unusual = log.lines().filter(|line| !line.contains("Connection refused"));
            eprintln!("nginx logged:\n{}", unusual.take(30).collect::<Vec<_>>().join("\n"));
        }
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
