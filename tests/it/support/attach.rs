//! Runs `greenroom attach` in a gateway's folder. It is stopped when dropped, and its log is printed
//! if the test failed.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::wait::within;
use super::{Fixture, Gateway, Signal, eventually, key_of, signal};

/// Returns an entry of `mcpServers` that this user may fill.
pub fn slot(user: &str) -> Value {
    json!({"tunnel": {"user": user}})
}

/// A running `greenroom attach`.
pub struct Attach {
    process: Child,
    log: NamedTempFile,
}

impl Gateway {
    /// Returns `greenroom attach` with this user's key. A test may add to it, or set `GREENROOM_URL` anew.
    pub fn attach_command(&self, user: &str, args: &[&str]) -> Command {
        let mut command = self.command(&["attach"]);
        command.args(args).env("GREENROOM_URL", self.url()).env("GREENROOM_KEY", key_of(user));
        command
    }

    /// Starts `greenroom attach` with this user's key.
    pub fn attach(&self, user: &str, args: &[&str]) -> Attach {
        Attach::spawn(&mut self.attach_command(user, args))
    }

    /// Returns once the fixture is ready in the slot, or idle if that is lazy.
    #[track_caller]
    pub fn fill(&self, user: &str, slot: &str, fixture: &Fixture) -> Attach {
        let attach = Attach::spawn(self.attach_command(user, &[]).args(fixture.attach_args(slot)));
        attach.wait_for_log("attached to the gateway");
        self.wait_for_server(slot, |it| it["state"] == "ready" || it["state"] == "idle");
        attach
    }
}

impl Fixture {
    /// Returns the arguments that attach it to this slot. They must come last.
    pub fn attach_args(&self, slot: &str) -> Vec<String> {
        let mut args = vec!["--name".into(), slot.into()];
        if self.url.is_empty() {
            args.extend(["--".into(), Self::program().to_str().unwrap().into()]);
            args.extend(self.args());
        } else {
            args.extend(["--upstream".into(), self.url.clone()]);
        }
        args
    }
}

impl Attach {
    /// Starts the command and captures its output.
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || fs::File::options().append(true).open(log.path()).unwrap();
        let process = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn().unwrap();
        Self { process, log }
    }

    /// Returns the process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Returns its stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Gives the first line with these words.
    #[track_caller]
    pub fn wait_for_log(&self, words: &str) -> String {
        let line = || self.log().lines().find(|line| line.contains(words)).map(String::from);
        eventually(&format!("attach says {words:?}"), line)
    }

    /// Returns whether the process is still running.
    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// Waits for the process to exit.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("attach exits", || self.process.try_wait().unwrap())
    }

    /// Waits for the exit, and checks its code and its last line.
    #[track_caller]
    pub fn assert_exits(&mut self, code: i32, words: &str) {
        assert_eq!(self.wait_for_exit().code(), Some(code));
        let log = self.log();
        assert!(log.lines().last().is_some_and(|last| last.contains(words)), "expected {words:?}");
    }

    /// Sends the signal and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self, which: Signal) -> ExitStatus {
        signal(self.pid(), which);
        self.wait_for_exit()
    }
}

impl Drop for Attach {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let lines: Vec<_> = self.log().lines().map(|line| format!("{line:.400}")).collect();
            let last = &lines[lines.len().saturating_sub(30)..];
            eprintln!("The log of attach ends:\n{}", last.join("\n"));
        }
        if self.is_running() {
            // SIGTERM lets it end its children.
            signal(self.pid(), Signal::TERM);
            within(Duration::from_secs(2), || !self.is_running());
            self.process.kill().ok();
            self.process.wait().ok();
        }
    }
}

impl Attach {
    /// Returns a caller with no key, at the address of `--listen`.
    #[track_caller]
    pub fn local_caller(&self) -> super::Caller {
        let line = self.wait_for_log("listening on http://");
        let address = line.split('/').nth(2).unwrap().parse().unwrap();
        super::Caller::new(std::sync::Arc::new(parking_lot::Mutex::new(address)))
    }
}
