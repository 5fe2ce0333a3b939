//! Opens a copy of the store, reads all of it, and checks that nothing is missing.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::checkpoint::{self, Checkpoint};
use super::files;
use crate::StoreError;
use crate::layout::{ACCEPT, STORE};

/// How long reading one record may take. sled looks for ever for a page that is lost.
const RECORD_TIMEOUT: Duration = Duration::from_secs(10);
const LOST_PAGE: &str = "a page is lost";

#[derive(Default)]
struct ScanResult {
    checkpoint: Option<Checkpoint>,
    sum: u64,
    has_records: bool,
}

/// Returns whether the check gave up on a thread, which goes on looking for a lost page.
pub fn has_left_a_thread(error: &StoreError) -> bool {
    matches!(error, StoreError::Damaged(why) if why.contains(LOST_PAGE))
}

/// Opens `copy`, a copy of the store in `dir`, and returns it with the checkpoint that fits what it
/// holds. The store must have had at least `min_saves` saves, whatever `store.stamp` says.
pub fn open_checked(
    dir: &Path,
    copy: &Path,
    min_saves: u64,
) -> Result<(sled::Db, Checkpoint), StoreError> {
    let (store, is_accepted) = (dir.join(STORE), dir.join(ACCEPT).try_exists()?);
    if !is_accepted && !files::has_log(&store)? {
        return Err(StoreError::Damaged("`store/db` is missing".into()));
    }
    let known = if is_accepted { 0 } else { checkpoint::read_saves(dir)?.max(min_saves) };
    let (db, ScanResult { checkpoint, sum, has_records }) = read_copy(copy)?;
    let saves = checkpoint.map_or(0, |it| it.saves);
    let defect = if !has_records && !is_accepted {
        "it reads as empty".into()
    } else if saves < known {
        format!("it has only {saves} of the {known} saves that were made")
    } else if !is_accepted && checkpoint.is_none_or(|it| it.sum != sum) {
        "its records are not those that were saved".into()
    } else {
        return Ok((db, Checkpoint::new(saves, sum)));
    };
    close(db);
    Err(StoreError::Damaged(defect))
}

/// Drops a sled whose files are of no more use, and catches its panic if its last sync fails.
pub fn close(db: sled::Db) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(db)));
}

fn read_copy(copy: &Path) -> Result<(sled::Db, ScanResult), StoreError> {
    let config = files::config(copy);
    let (progress, (done, outcome)) = (Arc::new(AtomicU64::new(0)), mpsc::channel());
    let steps = progress.clone();
    thread::Builder::new().name("check".into()).spawn(move || done.send(read(&config, &steps)))?;

    let unreadable = |why: &dyn ToString| {
        Err(StoreError::Damaged(format!("it cannot be read ({})", why.to_string())))
    };
    loop {
        let before = progress.load(Ordering::Relaxed);
        return match outcome.recv_timeout(RECORD_TIMEOUT) {
            Ok(Ok(found)) => Ok(found),
            Ok(Err(sled::Error::Io(error))) if !is_damage(error.kind()) => Err(error.into()),
            Ok(Err(error)) => unreadable(&error),
            Err(RecvTimeoutError::Disconnected) => unreadable(&"sled panicked"),
            // Before the first step, sled is going through its log, which has an end.
            Err(_) if before == 0 || progress.load(Ordering::Relaxed) > before => continue,
            Err(_) => unreadable(&LOST_PAGE),
        };
    }
}

fn is_damage(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::UnexpectedEof | ErrorKind::InvalidData)
}

fn read(config: &sled::Config, steps: &AtomicU64) -> sled::Result<(sled::Db, ScanResult)> {
    let (db, mut found) = (config.open()?, ScanResult::default());
    for table in db.tree_names() {
        steps.fetch_add(1, Ordering::Relaxed);
        for entry in db.open_tree(&table)?.iter() {
            let (key, record) = entry?;
            steps.fetch_add(1, Ordering::Relaxed);
            found.has_records = true;
            if table == checkpoint::TABLE {
                found.checkpoint = serde_json::from_slice(&record).ok();
            } else {
                found.sum = found.sum.wrapping_add(checkpoint::checksum(&table, &key, &record));
            }
        }
    }
    Ok((db, found))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    /// As when sled skips a garbled segment, and recovers those after it.
    #[test]
    fn a_lost_record_is_noticed_under_the_newest_checkpoint() {
        let dir = tempfile::tempdir().unwrap();
        let check = || {
            let copy = tempfile::tempdir().unwrap();
            files::copy(&dir.path().join(STORE), copy.path()).unwrap();
            open_checked(dir.path(), copy.path(), 0).map(drop)
        };
        let store = Store::open(dir.path()).unwrap();
        store.secret("seal", || "text".into()).unwrap();
        check().unwrap();

        let tree = store.database.contents.read().trees().unwrap()[&b"secrets"[..]].clone();
        tree.remove("seal").and_then(|_| tree.flush()).unwrap();
        let error = check().err().unwrap();
        assert!(error.to_string().contains("not those that were saved"), "{error}");
    }
}
