//! Runs a `redis-server` for one test.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{Redis, RedisSettings};

/// A Redis without persistence, which is stopped when this is dropped.
pub struct TestServer {
    process: Child,
    port: u16,
}

/// Returns the path of `redis-server`, which is fetched if the machine lacks it.
fn program() -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/program");
    let found = Command::new(script).arg("redis-server").output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
}

impl TestServer {
    /// Starts the server on a free port.
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(program());
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        let process = command.stdout(Stdio::null()).spawn().unwrap();
        Self { process, port }
    }

    /// Returns a new connected handle, once the server is listening.
    pub async fn connect(&self) -> Redis {
        let (url, prefix) = (format!("redis://127.0.0.1:{}", self.port), "greenroom".into());
        let redis = Redis::new(RedisSettings { url, sentinels: None, prefix, roots: None });
        let started = Instant::now();
        while let Err(outage) = redis.connect(&[]).await {
            assert!(started.elapsed() < Duration::from_secs(20), "{outage}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        redis
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
