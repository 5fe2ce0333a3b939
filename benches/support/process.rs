//! Measures the CPU time and memory of a process and its descendants. The figures come from Linux's
//! `/proc`.

use std::collections::HashMap;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, ChildStdout, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Result;

/// A child process that is sent SIGTERM, and awaited, when dropped.
pub struct Process {
    child: Child,
    with_descendants: bool,
}

/// A meter that sums the CPU time of some processes, from the scheduler's count of nanoseconds for each
/// thread. A thread that has ended is not counted.
pub struct CpuMeter<'a> {
    processes: Vec<&'a Process>,
    at_start: HashMap<u32, u64>,
}

impl Process {
    /// Starts the command.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command
            .spawn()
            .map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
        Ok(Self { child, with_descendants: true })
    }

    /// Leaves the process's descendants out of its measurements.
    pub fn without_descendants(mut self) -> Self {
        self.with_descendants = false;
        self
    }

    /// Returns the process's stdout, if that is piped.
    pub fn stdout(&mut self) -> Option<&mut ChildStdout> {
        self.child.stdout.as_mut()
    }

    /// Returns the memory that is resident now.
    pub fn resident_megabytes(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// Reads a field of `/proc/PID/status`.
    pub fn megabytes(&self, field: &str) -> Result<f64> {
        let kibibytes: u64 = self.pids()?.into_iter().filter_map(|pid| status(pid, field)).sum();
        Ok(kibibytes as f64 * 1024.0 / 1e6)
    }

    /// Returns the most that it has had resident, without its descendants. None once it has ended.
    pub fn peak_megabytes(&self) -> Option<f64> {
        Some(status(self.child.id(), "VmHWM:")? as f64 * 1024.0 / 1e6)
    }

    /// Lowers the peak to what is resident now.
    pub fn forget_peak(&self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.child.id()), "5")?)
    }

    /// Returns the exit status, or `None` while the process runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Sends SIGTERM, and SIGKILL if the process outlasts the limit. Returns false if it had to be killed.
    pub fn stop_within(&mut self, limit: Duration) -> bool {
        let began = Instant::now();
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        while matches!(self.child.try_wait(), Ok(None)) {
            if began.elapsed() > limit {
                let _ = self.child.kill().and_then(|()| self.child.wait());
                return false;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        true
    }

    fn pids(&self) -> Result<Vec<u32>> {
        let mut pids = vec![self.child.id()];
        status(pids[0], "VmRSS:").ok_or("the process under measurement has ended")?;
        if self.with_descendants {
            let parents: Vec<_> =
                numbered("/proc").filter_map(|pid| Some((pid, status(pid, "PPid:")?))).collect();
            let mut searched = 0;
            while let Some(&parent) = pids.get(searched) {
                pids.extend(parents.iter().filter(|it| it.1 == u64::from(parent)).map(|it| it.0));
                searched += 1;
            }
        }
        Ok(pids)
    }
}

impl<'a> CpuMeter<'a> {
    /// Starts measuring these processes.
    pub fn start(processes: &[&'a Process]) -> Result<Self> {
        Ok(Self { processes: processes.into(), at_start: nanos_by_thread(processes)? })
    }

    /// Returns the CPU time used since the meter started.
    pub fn micros(&self) -> Result<f64> {
        let spent = |(thread, nanos): (u32, u64)| {
            nanos.saturating_sub(self.at_start.get(&thread).copied().unwrap_or(0))
        };
        Ok(nanos_by_thread(&self.processes)?.into_iter().map(spent).sum::<u64>() as f64 / 1e3)
    }
}

fn nanos_by_thread(processes: &[&Process]) -> Result<HashMap<u32, u64>> {
    let mut threads = HashMap::new();
    for process in processes {
        for pid in process.pids()? {
            threads.extend(numbered(&format!("/proc/{pid}/task")).filter_map(|thread| {
                let text =
                    fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
                Some((thread, text.split(' ').next()?.parse::<u64>().ok()?))
            }));
        }
    }
    Ok(threads)
}

impl Drop for Process {
    fn drop(&mut self) {
        // The id of one that has been awaited may be another's by now.
        if matches!(self.child.try_wait(), Ok(None))
            && kill_process(Pid::from_child(&self.child), Signal::TERM).is_ok()
        {
            let _ = self.child.wait();
        }
    }
}

/// Returns the path of `redis-server` or `nginx`, which is fetched if the machine lacks it.
pub fn program(name: &str) -> Result<String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program");
    let found = Command::new(script).arg(name).output()?;
    if !found.status.success() {
        return Err(String::from_utf8_lossy(&found.stderr).trim_end().into());
    }
    Ok(String::from_utf8(found.stdout)?.trim_end().into())
}

/// Returns a loopback address with a free port.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// Waits for a listener at the address, and returns `None` if none appears.
pub async fn listening(address: SocketAddr) -> Option<()> {
    let listening = async {
        while TcpStream::connect(address).await.is_err() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(10), listening).await.ok()
}

/// Returns the ids in a folder of processes or threads.
fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn status(pid: u32, field: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let (_, figure) = text.split_once(field)?;
    figure.split_whitespace().next()?.parse().ok()
}
