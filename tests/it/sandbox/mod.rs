//! Tests what a stdio server can and cannot do, on machines that allow more or less of the sandbox.

mod files;
mod narrowed;
mod processes;
mod reports;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;

use crate::support::*;

/// This is the account of a gateway that a test run as root starts without privileges.
const NOBODY: u32 = 65534;

/// The sandbox features that the kernel lets the gateway use.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Machine {
    /// Everything is allowed, with the test's own account, which is root in CI.
    Usual,
    Unprivileged,
    /// Namespaces are refused, as on Ubuntu and in Docker.
    NoNamespaces,
    NoLandlock,
    Neither,
}

impl Machine {
    /// Takes the features away from the calling thread and the processes that it starts.
    fn impose(self) {
        let refused: &[i64] = match self {
            Self::Usual | Self::Unprivileged => return,
            Self::NoNamespaces => &[libc::SYS_unshare],
            Self::NoLandlock => &[libc::SYS_landlock_create_ruleset],
            Self::Neither => &[libc::SYS_unshare, libc::SYS_landlock_create_ruleset],
        };
        let calls = BTreeMap::from_iter(refused.iter().map(|call| (*call, Vec::new())));
        let (refuse, arch) = (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH);
        let filter =
            SeccompFilter::new(calls, SeccompAction::Allow, refuse, arch.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    }

    /// Gives the machines that have mount namespaces. There are none if this one lacks them, and
    /// [`on_each`] then says that the test was skipped.
    fn with_namespaces() -> Vec<Self> {
        let trial = Command::new("unshare").args(["--map-root-user", "--mount", "true"]).output();
        match trial.unwrap().status.success() {
            true => vec![Self::Usual, Self::Unprivileged, Self::NoLandlock],
            false => Vec::new(),
        }
    }

    /// Gives every machine on which there is a sandbox.
    fn all() -> Vec<Self> {
        [Self::with_namespaces(), vec![Self::NoNamespaces]].concat()
    }
}

/// Runs a test on each of the machines, if there are any.
#[track_caller]
fn on_each(machines: Vec<Machine>, test: impl Fn(Machine) + Sync) {
    if machines.is_empty() {
        return eprintln!("skipped: this machine allows no user namespaces");
    }
    each(machines, test);
}

/// A gateway with copies of the binaries, whose server `fx` runs any command that a test gives it.
struct Setup {
    gateway: Gateway,
    fixture: Fixture,
    programs: TempDir,
    uid: Option<u32>,
}

impl Setup {
    /// Prepares the gateway. It must be called on a thread of its own, as in `each`.
    fn new(machine: Machine) -> Self {
        machine.impose();
        let (mut gateway, programs) = (Gateway::prepare(), TempDir::new().unwrap());
        fs::create_dir(programs.path().join("tools")).unwrap();
        for (from, to) in [
            (env!("CARGO_BIN_EXE_greenroom").into(), "tools/greenroom"),
            (Fixture::program(), "fixture"),
        ] {
            let (from, to): (PathBuf, _) = (from, programs.path().join(to));
            // A copy that this process wrote could still be open in a child that another test has forked.
            let copy = || Command::new("cp").args([&from, &to]).status().map(drop);
            fs::hard_link(&from, &to).or_else(|_| copy()).unwrap();
        }
        let uid = Some(NOBODY)
            .filter(|_| machine != Machine::Usual && rustix::process::geteuid().is_root());
        gateway.set_program(programs.path().join("tools/greenroom"), uid);
        gateway.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
        let setup = Self { gateway, fixture: Fixture::stdio(Script::default()), programs, uid };
        for folder in
            [setup.programs.path(), &setup.programs.path().join("tools"), &setup.fixture_dir()]
        {
            setup.give(folder);
        }
        setup.give(setup.gateway.dir());
        setup
    }

    /// Starts a gateway whose `fx` has these settings too.
    fn ready(machine: Machine, settings: Value) -> Self {
        let mut setup = Self::new(machine);
        setup.launch(&json!({"mcpServers": {"fx": setup.entry().with(settings)}}));
        setup
    }

    fn launch(&mut self, config: &Value) {
        self.write("greenroom.yaml", &config.to_string());
        self.gateway.launch();
        self.gateway.wait_until_ready();
    }

    fn fixture_dir(&self) -> PathBuf {
        self.fixture.args().pop().unwrap().into()
    }

    fn entry(&self) -> Value {
        json!({"command": self.programs.path().join("fixture"), "args": self.fixture.args()})
    }

    /// Gives an entry that names the config's folder, as a filesystem server's would.
    fn entry_on_config_folder(&self) -> Value {
        self.entry().with(json!({"env": {"ROOT": self.gateway.dir()}}))
    }

    /// Makes the gateway's account the owner, so that only the sandbox can keep a server from the file.
    fn give(&self, path: &Path) {
        std::os::unix::fs::lchown(path, self.uid, self.uid).unwrap();
    }

    /// Replaces a file in the gateway's folder by renaming, as an editor does.
    fn write(&self, name: &str, text: &str) {
        let (path, draft) = (self.gateway.path(name), self.gateway.path("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        self.give(path.parent().unwrap());
        fs::write(&draft, text).unwrap();
        self.give(&draft);
        fs::rename(draft, path).unwrap();
    }

    fn reload(&self) -> Value {
        self.gateway.admin().post("/admin/api/reload").ok()
    }

    /// Has `fx` run the command. Gives its output if it succeeded.
    fn run(&self, command: &str) -> Result<String, String> {
        let reply = self.gateway.client(Kind::Bare).call("fx_shell", json!({"command": command}));
        let ran = reply.structured();
        let output = ran["output"].as_str().unwrap().trim_end().into();
        if ran["ok"] == true { Ok(output) } else { Err(output) }
    }

    #[track_caller]
    fn assert_can(&self, command: &str) {
        assert_eq!(self.run(command).map(drop), Ok(()), "{command}");
    }

    #[track_caller]
    fn assert_cannot(&self, command: &str) {
        let outcome = self.run(command);
        assert!(
            outcome.as_ref().is_err_and(|why| !why.contains("command not found")),
            "{command}: {outcome:?}"
        );
    }

    /// Checks that `fx` can neither read, change, replace nor link to a file in the gateway's folder.
    #[track_caller]
    fn assert_hidden(&self, name: &str) {
        let (path, spare) = (self.gateway.path(name), self.fixture_dir().join("spare"));
        let before = fs::read(&path).unwrap();
        let (file, spare) = (path.display(), spare.display());
        for command in [
            format!("cat {file}"),
            format!("cat /proc/{}/root{file}", self.gateway.pid()),
            format!("cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/root{file}"),
            format!("echo x >> {file}"),
            format!("truncate --size 0 {file}"),
            format!("rm {file}"),
            format!("ln {file} {spare}-link && cat {spare}-link"),
            format!("echo x > {spare} && mv {spare} {file}"),
            format!("unshare --map-root-user --mount sh -c 'umount {file}; cat {file}'"),
        ] {
            self.assert_cannot(&command);
        }
        assert_eq!(fs::read(&path).unwrap(), before);
    }
}
