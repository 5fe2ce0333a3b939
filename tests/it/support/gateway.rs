//! Runs the real binary, in a folder of its own. It is stopped when dropped, and its log is printed if the
//! test failed.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tempfile::TempDir;

use super::wait::within;
use super::{
    Attach, Caller, Client, Fixture, Kind, Port, Signal, TIMEOUT, TcpRelay, Topology, eventually,
    key_of, signal,
};

const CONFIG_FILE: &str = "greenroom.yaml";
const DATA_DIR: &str = "data";
const BANNER_FILE: &str = "stdout.log";
const LOG_FILE: &str = "stderr.log";

/// A gateway process and its folder.
pub struct Gateway {
    dir: TempDir,
    program: PathBuf,
    /// This is the account to run as, if not the test's own.
    uid: Option<u32>,
    env: Vec<(String, String)>,
    /// Holds arguments for `prlimit`.
    rlimits: Vec<String>,
    process: Option<Child>,
    /// This is the fixed port. If it is `None`, each launch gets a new one.
    port: Option<Port>,
    pub(super) address: Arc<Mutex<SocketAddr>>,
    /// Holds the `attach` and the relay that bring its servers, on `Topology::Tunnel`.
    pub(super) tunnel: Option<(Attach, TcpRelay)>,
}

/// These methods start and stop the gateway.
impl Gateway {
    /// Creates an empty folder and no process yet, for a test that sets something up before `launch`.
    pub fn prepare() -> Self {
        // Some tests hold more sockets than the usual soft limit allows.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = Some(maximum.unwrap_or(u64::MAX).min(10_240));
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
        let address = Arc::new(Mutex::new(([127, 0, 0, 1], 0).into()));
        Self {
            dir: TempDir::new().unwrap(),
            program: env!("CARGO_BIN_EXE_greenroom").into(),
            uid: None,
            env: Vec::new(),
            rlimits: Vec::new(),
            process: None,
            port: None,
            address,
            tunnel: None,
        }
    }

    /// Returns once the gateway listens, whatever its servers do.
    #[track_caller]
    pub fn start(config: Value) -> Self {
        let mut gateway = Self::prepare();
        gateway.write_config(&config);
        gateway.launch();
        gateway
    }

    /// Starts a gateway as `start` does, on a port that it keeps from one launch to the next.
    #[track_caller]
    pub fn start_on(port: Port, config: Value) -> Self {
        let mut gateway = Self::prepare();
        gateway.port = Some(port);
        gateway.write_config(&config);
        gateway.launch();
        gateway
    }

    /// Returns once every server is ready, or idle if it is lazy.
    #[track_caller]
    pub fn ready(config: Value) -> Self {
        let gateway = Self::start(config);
        gateway.wait_until_ready();
        gateway
    }

    /// Starts a ready gateway with one server, named `fx`.
    #[track_caller]
    pub fn serving(fixture: &Fixture) -> Self {
        Topology::Direct.serving(fixture)
    }

    /// Starts a ready gateway with this entry as `fx`, which alice and bob of the group `all` may use.
    #[track_caller]
    pub fn for_two_users(entry: Value) -> Self {
        Topology::Direct.for_two_users(entry)
    }

    /// Sets a variable for the processes started from now on, which inherit little else.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    /// Runs this copy of the binary from now on, as this account if one is given.
    pub fn set_program(&mut self, program: PathBuf, uid: Option<u32>) {
        (self.program, self.uid) = (program, uid);
    }

    /// Sets a resource limit, as `prlimit` takes it, for the processes started from now on.
    pub fn set_rlimit(&mut self, limit: &str) {
        self.rlimits.push(limit.into());
    }

    /// Starts the process, or starts it again on the same folder and a new port.
    #[track_caller]
    pub fn launch(&mut self) {
        self.try_launch().expect("the gateway starts");
    }

    /// Launches the process, or returns its exit status. Without a config file, the gateway is left to find
    /// one.
    #[track_caller]
    pub fn try_launch(&mut self) -> Result<(), ExitStatus> {
        assert!(self.process.is_none(), "the gateway is running already");
        let listen = self.port.as_ref().map_or("127.0.0.1:0".into(), |it| it.address().to_string());
        let mut command = self.command(&["serve", "--listen", &listen, "--data-dir"]);
        command.arg(self.data_dir());
        if self.path(CONFIG_FILE).exists() {
            command.arg("--config").arg(self.path(CONFIG_FILE));
        }
        let log = File::options().create(true).append(true).open(self.path(LOG_FILE)).unwrap();
        let banner = File::create(self.path(BANNER_FILE)).unwrap();
        self.process =
            Some(command.stdin(Stdio::null()).stdout(banner).stderr(log).spawn().unwrap());
        *self.address.lock() = eventually("the gateway listens or exits", || {
            let banner = self.banner();
            let Some((line, _)) = banner.split_once('\n') else {
                return self.exit_status().map(Err);
            };
            let address = line.strip_prefix("Greenroom is listening on ").expect(line);
            let (_scheme, address) = address.split_once("://").expect(line);
            Some(Ok(address.parse::<SocketAddr>().unwrap()))
        })?;
        Ok(())
    }

    /// Returns the binary with these arguments, to be run in this folder, which is also its home.
    pub fn command(&self, args: &[&str]) -> Command {
        let passed = ["PATH", "RUST_LOG", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"];
        let inherited = std::env::vars().filter(|(name, _)| passed.contains(&name.as_str()));
        let program = self.program.as_os_str();
        let mut command =
            Command::new(if self.rlimits.is_empty() { program } else { "prlimit".as_ref() });
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        if !self.rlimits.is_empty() {
            command.args(&self.rlimits).arg(program);
        }
        command.args(args).current_dir(self.dir()).env_clear().envs(inherited);
        command.env("HOME", self.dir()).envs(self.env.clone());
        command
    }

    /// Returns the process id.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running gateway").id()
    }

    /// Sends a signal to the process.
    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// Sends the signal and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self, which: Signal) -> ExitStatus {
        self.signal(which);
        self.wait_for_exit()
    }

    /// Kills the gateway together with the launcher of this server, which so has no time to clean up.
    #[track_caller]
    pub fn kill_with_launcher(&mut self, server: &str) {
        let server = rustix::process::Pid::from_raw(self.server_pid(server).cast_signed()).unwrap();
        let launcher = greenroom_sandbox::stat(server)[1].parse().unwrap();
        self.signal(Signal::STOP);
        signal(launcher, Signal::KILL);
        self.stop(Signal::KILL);
    }

    /// Waits for the process to exit.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the gateway exits", || self.exit_status())
    }

    /// Stops by the signal, and launches again. Clients follow.
    #[track_caller]
    pub fn relaunch(&mut self, which: Signal) {
        self.stop(which);
        self.launch();
        if self.tunnel.is_some() {
            self.wait_until_ready();
        }
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.process.as_mut()?.try_wait().unwrap()?;
        self.process = None;
        Some(status)
    }
}

/// These methods read and write the gateway's files.
impl Gateway {
    /// Returns the gateway's folder.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Returns the path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Returns the data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.path(DATA_DIR)
    }

    /// Replaces the file in one step, and makes its folders.
    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    /// Replaces the config file.
    pub fn write_config(&self, config: &Value) {
        self.write(CONFIG_FILE, &format!("{config:#}"));
    }

    /// Returns the current process's stdout.
    pub fn banner(&self) -> String {
        self.read(BANNER_FILE)
    }

    /// Returns the stderr of every launch.
    pub fn log(&self) -> String {
        self.read(LOG_FILE)
    }

    /// Returns the admin key.
    pub fn admin_key(&self) -> String {
        fs::read_to_string(self.data_dir().join("admin.key")).unwrap().trim_end().into()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }
}

/// These methods make callers and use the admin API.
impl Gateway {
    /// Returns the gateway's base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address.lock())
    }

    /// Returns a caller with no key.
    pub fn keyless(&self) -> Caller {
        Caller::new(self.address.clone())
    }

    /// Returns a caller with the gateway's own key, which may use everything.
    pub fn admin(&self) -> Caller {
        self.keyless().key(&self.admin_key())
    }

    /// Returns a caller with this user's key.
    pub fn user(&self, name: &str) -> Caller {
        self.keyless().key(&key_of(name))
    }

    /// Connects a client on `/mcp` as the admin.
    #[track_caller]
    pub fn client(&self, kind: Kind) -> Client {
        self.admin().connect(kind)
    }

    /// Returns a server's status from the admin API.
    #[track_caller]
    pub fn server(&self, name: &str) -> Value {
        self.admin().get(&format!("/admin/api/servers/{name}")).ok()
    }

    /// Returns a server's process id.
    #[track_caller]
    pub fn server_pid(&self, name: &str) -> u32 {
        serde_json::from_value(self.server(name)["pid"].take()).expect("a running server")
    }

    /// Returns what is kept of a server's output. Behind a tunnel, `attach` has it.
    pub fn server_log(&self, name: &str) -> String {
        match &self.tunnel {
            Some((attach, _)) => attach.log(),
            None => self.admin().get(&format!("/admin/api/servers/{name}/logs")).body,
        }
    }

    /// Returns the usage report.
    #[track_caller]
    pub fn usage(&self) -> Value {
        self.admin().get("/admin/api/usage").ok()
    }

    /// Gives the server's object, as it was when it passed.
    #[track_caller]
    pub fn wait_for_server(&self, name: &str, passes: impl Fn(&Value) -> bool) -> Value {
        let passed = within(TIMEOUT, || Some(self.server(name)).filter(&passes));
        let Some(server) = passed else { panic!("gave up waiting on {}", self.server(name)) };
        server
    }

    /// Waits until a server is in this state, and returns its status.
    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) -> Value {
        self.wait_for_server(name, |server| server["state"] == state)
    }

    /// Waits until every server is ready, or idle if it is lazy.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        let servers = || self.admin().get("/admin/api/servers").ok()["servers"].take();
        let settled = |server: &Value| server["state"] == "ready" || server["state"] == "idle";
        let passed = within(TIMEOUT, || servers().as_array().unwrap().iter().all(settled));
        assert!(passed.is_some(), "not every server became ready: {}", servers());
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().map(|line| format!("{line:.400}")).collect();
            eprintln!(
                "The gateway's log ends:\n{}",
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
        if let Some(mut process) = self.process.take() {
            // SIGTERM lets it end its children. A call that a test left hanging is not worth a drain.
            signal(process.id(), Signal::TERM);
            within(Duration::from_secs(2), || process.try_wait().ok().flatten());
            process.kill().ok();
            process.wait().ok();
        }
    }
}
