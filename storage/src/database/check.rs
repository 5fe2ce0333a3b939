//! Reads a whole store before it is used. It reads a copy, since sled wipes what it cannot recover.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::files;
use super::stamp::{self, Stamp};
use crate::StoreError;
use crate::data_dir::{ACCEPT, STORE, is_unused};

/// How long one record may take. sled looks for ever for a page that is lost.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Found {
    stamp: Option<Stamp>,
    sum: u64,
    has_records: bool,
}

/// Gives the stamp that fits what the store holds.
pub fn check(dir: &Path, scratch: &Path) -> Result<Stamp, StoreError> {
    let (store, is_accepted) = (dir.join(STORE), dir.join(ACCEPT).try_exists()?);
    let may_be_empty = is_accepted || is_unused(dir)?;
    let damaged = |why: &str| Err(StoreError::Damaged(why.into()));
    let Found { stamp, sum, has_records } = match files::has_log(&store)? {
        true => read_copy(&store, scratch)?,
        false if may_be_empty => Found::default(),
        false => return damaged("`store/db` is missing"),
    };
    let saves = stamp.map_or(0, |it| it.saves);
    if !is_accepted {
        let (known, snapshot) = (stamp::read_saves(dir)?, files::last_snapshot(&store)?);
        if !has_records && !may_be_empty {
            return damaged("it reads as empty");
        } else if saves < known {
            return damaged(&format!("it has only {saves} of the {known} saves that were made"));
        } else if stamp.is_some_and(|it| it.sum != sum && it.snapshot >= snapshot) {
            return damaged("its records are not those that were saved");
        }
    }
    Ok(Stamp { saves, sum, snapshot: 0 })
}

fn read_copy(store: &Path, scratch: &Path) -> Result<Found, StoreError> {
    let copy = tempfile::tempdir_in(scratch)?;
    files::copy(store, copy.path())?;
    files::remove_drafts(copy.path())?;
    let config = files::config(copy.path()).temporary(true);
    let (progress, (done, outcome)) = (Arc::new(AtomicU64::new(0)), mpsc::channel());
    let steps = progress.clone();
    thread::Builder::new().name("check".into()).spawn(move || done.send(read(&config, &steps)))?;

    let unreadable = |why: &dyn ToString| {
        Err(StoreError::Damaged(format!("it cannot be read ({})", why.to_string())))
    };
    loop {
        let before = progress.load(Ordering::Relaxed);
        return match outcome.recv_timeout(PATIENCE) {
            Ok(Ok(found)) => Ok(found),
            Ok(Err(sled::Error::Io(error))) if !is_damage(error.kind()) => Err(error.into()),
            Ok(Err(error)) => unreadable(&error),
            Err(RecvTimeoutError::Disconnected) => unreadable(&"sled panicked"),
            // Before the first step, sled is going through its log, which has an end.
            Err(_) if before == 0 || progress.load(Ordering::Relaxed) > before => continue,
            Err(_) => unreadable(&"a page is lost"),
        };
    }
}

fn is_damage(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::UnexpectedEof | ErrorKind::InvalidData)
}

fn read(config: &sled::Config, steps: &AtomicU64) -> sled::Result<Found> {
    let (db, mut found) = (config.open()?, Found::default());
    for shelf in db.tree_names() {
        steps.fetch_add(1, Ordering::Relaxed);
        for entry in db.open_tree(&shelf)?.iter() {
            let (key, record) = entry?;
            steps.fetch_add(1, Ordering::Relaxed);
            found.has_records = true;
            if shelf == stamp::SHELF {
                found.stamp = serde_json::from_slice(&record).ok();
            } else {
                found.sum = found.sum.wrapping_add(stamp::checksum(&shelf, &key, &record));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    /// As when sled skips a garbled segment, and recovers those after it.
    #[test]
    fn a_lost_record_is_noticed_under_the_newest_stamp() {
        let (dir, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let store = Store::open(dir.path()).unwrap();
        store.secret("seal", || "text".into()).unwrap();
        check(dir.path(), scratch.path()).unwrap();

        let tree = store.database.contents.read().trees().unwrap()[&b"secrets"[..]].clone();
        tree.remove("seal").and_then(|_| tree.flush()).unwrap();
        let error = check(dir.path(), scratch.path()).err().unwrap();
        assert!(error.to_string().contains("not those that were saved"), "{error}");
    }
}
