//! Runs Redis as the manual asks for it: with an append-only file.

use std::path::Path;
use std::process::{Command, Stdio};

use super::process::{self, Process};
use crate::Result;

/// A running Redis.
pub struct Redis {
    pub process: Process,
    pub url: String,
}

impl Redis {
    /// Starts Redis with its data in the folder.
    pub async fn start(folder: &Path) -> Result<Self> {
        let address = process::free_address()?;
        let mut command = Command::new(process::program("redis-server")?);
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
        command.args(["--save", "", "--appendonly", "yes"]);
        let process = Process::spawn(command.current_dir(folder).stdout(Stdio::null()))?;
        process::listening(address).await.ok_or("Redis did not start")?;
        Ok(Self { process, url: format!("redis://{address}") })
    }
}
