//! A process under measurement, with its children. The figures come from Linux's `/proc`.

use std::fs;
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Result;

/// `USER_HZ`, which the kernel's interface fixes.
const TICKS_PER_SECOND: f64 = 100.0;

/// Fields of `/proc/PID/stat`, numbered as in proc(5).
const PARENT: usize = 4;
const USER_TICKS: usize = 14;
const SYSTEM_TICKS: usize = 15;

/// Stopped by SIGTERM, and awaited, when dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command
            .spawn()
            .map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
        Ok(Self(child))
    }

    pub fn stdout(&mut self) -> Option<&mut ChildStdout> {
        self.0.stdout.as_mut()
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let ticks = self.sum(|pid| Some(stat(pid, USER_TICKS)? + stat(pid, SYSTEM_TICKS)?))?;
        Ok(ticks as f64 / TICKS_PER_SECOND)
    }

    /// Without its children, and exact enough for a process that is idle.
    pub fn own_cpu_micros(&self) -> Result<f64> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(nanos as f64 / 1e3)
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        Ok(self.sum(|pid| kibibytes(pid, "VmRSS:"))? as f64 * 1024.0 / 1e6)
    }

    /// The most that it has had resident, without its children. None once it has ended.
    pub fn peak_megabytes(&self) -> Option<f64> {
        Some(kibibytes(self.0.id().into(), "VmHWM:")? as f64 * 1024.0 / 1e6)
    }

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    fn sum(&self, figure: impl Fn(u64) -> Option<u64>) -> Result<u64> {
        let own = u64::from(self.0.id());
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let children: u64 =
            pids.filter(|&pid| stat(pid, PARENT) == Some(own)).filter_map(&figure).sum();
        Ok(children + figure(own).ok_or("the process under measurement has ended")?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The id of one that has been awaited may be another's by now.
        if matches!(self.0.try_wait(), Ok(None))
            && kill_process(Pid::from_child(&self.0), Signal::TERM).is_ok()
        {
            let _ = self.0.wait();
        }
    }
}

/// The path of `redis-server` or `nginx`, which is fetched if the machine lacks it.
pub fn program(name: &str) -> Result<String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program");
    let found = Command::new(script).arg(name).output()?;
    if !found.status.success() {
        return Err(String::from_utf8_lossy(&found.stderr).trim_end().into());
    }
    Ok(String::from_utf8(found.stdout)?.trim_end().into())
}

/// None if nothing comes to listen there.
pub async fn listening(address: SocketAddr) -> Option<()> {
    let listening = async {
        while TcpStream::connect(address).await.is_err() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(10), listening).await.ok()
}

fn stat(pid: u64, field: usize) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The second field is a name in parentheses, which may hold spaces.
    let (_, from_third) = text.rsplit_once(") ")?;
    from_third.split(' ').nth(field - 3)?.parse().ok()
}

fn kibibytes(pid: u64, field: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let (_, figure) = text.split_once(field)?;
    figure.split_whitespace().next()?.parse().ok()
}
