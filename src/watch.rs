//! Reloads when a file that the config was made from changes, and retries a reload that failed
//! for a transient cause, whoever asked for it.
//!
//! The files are polled by name. That follows a rename, a swapped symlink and a file that does not
//! exist yet without any special case, and works on every file system.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::task::spawn_blocking;

use crate::reload::{ReloadError, Reloader};

const POLL: Duration = Duration::from_millis(250);
/// A file that is still being written does not look the same this many polls later.
const STILL_POLLS: usize = 2;

/// A file that looks cut off must hold still for this many polls, since its writer may only have paused.
const CUT_OFF_POLLS: usize = 20;

/// A file's inode, size and time of change, or None while it is missing.
type FileVersion = Option<(u64, u64, i64, i64)>;

fn versions(files: &[PathBuf]) -> Vec<FileVersion> {
    let version = |file: &PathBuf| {
        file.metadata().ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
    };
    files.iter().map(version).collect()
}

/// Whether a YAML file has been written in place, and ends in the middle of a line.
fn looks_cut_off(file: &PathBuf, before: &FileVersion, now: &FileVersion) -> bool {
    let in_place = before != now && before.map(|(inode, ..)| inode) == now.map(|(inode, ..)| inode);
    let is_yaml =
        file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    in_place
        && is_yaml
        && std::fs::read(file).is_ok_and(|text| !matches!(text.last(), Some(b'\n' | b'}')))
}

/// Returns the files' versions, and whether one looks cut off since it was `loaded`.
async fn poll(files: Vec<PathBuf>, loaded: Vec<FileVersion>) -> Option<(Vec<FileVersion>, bool)> {
    let look = move || {
        let now = versions(&files);
        let mut all = files.iter().zip(&loaded).zip(&now);
        let is_cut_off = all.any(|((file, before), now)| looks_cut_off(file, before, now));
        (now, is_cut_off)
    };
    spawn_blocking(look).await.ok()
}

/// Notes the files as they are now, and returns a future that watches them for good.
pub fn watch(reloader: &'static Reloader) -> impl Future<Output = ()> {
    let mut files = reloader.config.load().files.clone();
    let mut loaded = versions(&files);
    async move {
        let (mut last, mut still) = (loaded.clone(), 0);
        // These are the files of a config that was refused. Putting any of them right is a reason to try again.
        let mut refused = Vec::new();
        loop {
            tokio::time::sleep(POLL).await;
            let Some((now, is_cut_off)) = poll(files.clone(), loaded.clone()).await else { return };
            still = if now == last { still + 1 } else { 0 };
            last = now;
            let outcome = if last == loaded && reloader.is_pending() {
                Some(reloader.retry().await)
            } else if last != loaded
                && still >= STILL_POLLS
                && (still >= CUT_OFF_POLLS || !is_cut_off)
            {
                loaded.clone_from(&last);
                Some(reloader.reload().await.map(drop))
            } else {
                None
            };
            match outcome {
                Some(Err(ReloadError::Config(error))) => refused = error.files().to_vec(),
                Some(Ok(()) | Err(ReloadError::Emptied(_) | ReloadError::ShuttingDown)) => {
                    refused.clear()
                }
                Some(Err(ReloadError::Transient(_))) | None => {}
            }
            let config = reloader.config.load_full();
            let added = config.files.iter().chain(&refused).filter(|file| !files.contains(file));
            let added: Vec<PathBuf> = added.cloned().collect();
            if !added.is_empty()
                && let Some((now, _)) = poll(added.clone(), Vec::new()).await
            {
                loaded.extend(now);
                files.extend(added);
            }
        }
    }
}
