//! One opening of sled, which is good until its first failed write.

use std::convert::Infallible;
use std::path::Path;
use std::{fs, io};

use sled::transaction::{TransactionError, TransactionalTree};
use sled::{Transactional, Tree};

use super::check::{close, open_checked};
use super::contents::{Changes, Trees};
use super::files;
use super::stamp::{self, Stamp, checksum};
use super::working_copy::WorkingCopy;
use crate::StoreError;
use crate::data_dir::{ACCEPT, optional};

pub struct Engine {
    db: sled::Db,
    stamp: Stamp,
    next_blob: u64,
    copy: WorkingCopy,
}

impl Engine {
    /// Recovers and checks a copy of the store, and only then puts it in the store's place. So
    /// whatever fails, the store keeps all that was saved. The scratch folder must be empty.
    pub fn open(dir: &Path, min_saves: u64) -> Result<Self, StoreError> {
        let copy = WorkingCopy::new(dir)?;
        let (db, stamp) = open_checked(dir, copy.path(), min_saves)?;
        let mut engine = Self { db, stamp, next_blob: 0, copy };
        match engine.install(dir) {
            Ok(()) => Ok(engine),
            // Such an error is from our own work on the files, so sled has not failed.
            Err(error @ StoreError::Io(_)) => {
                close(engine.db);
                Err(error)
            }
            Err(error) => {
                engine.abandon();
                Err(error)
            }
        }
    }

    fn install(&mut self, dir: &Path) -> Result<(), StoreError> {
        self.write(&Changes::new())?;
        self.sync()?;
        files::sync_top(self.copy.path())?;
        self.copy.install()?;
        stamp::reset_saves(dir, self.saves())?;
        optional(fs::remove_file(dir.join(ACCEPT)))?;
        Ok(())
    }

    /// Removes the path by which sled was opened. It must not be written to afterwards.
    pub fn remove_link(&self) {
        let _ = fs::remove_file(self.copy.path());
    }

    /// Clears away the paths by which earlier processes opened sled.
    pub fn remove_other_links(&self) {
        self.copy.remove_other_links();
    }

    pub fn saves(&self) -> u64 {
        self.stamp.saves
    }

    pub fn trees(&self) -> Result<Trees, StoreError> {
        let shelves = self.db.tree_names().into_iter().filter(|name| *name != stamp::SHELF);
        shelves.map(|name| Ok((name.clone(), self.db.open_tree(name)?))).collect()
    }

    /// All of the changes or none, with the next stamp.
    pub fn write(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let shelves = changes.keys().map(|name| &name[..]).chain([stamp::SHELF.as_bytes()]);
        let trees =
            shelves.map(|name| self.db.open_tree(name)).collect::<Result<Vec<Tree>, _>>()?;
        let written = trees[..].transaction(|trees: &Vec<TransactionalTree>| {
            let mut stamp = Stamp::new(self.stamp.saves + 1, self.stamp.sum);
            for ((shelf, changes), tree) in changes.iter().zip(trees) {
                for (key, new) in changes {
                    let old = match new {
                        Some(record) => tree.insert(key, record)?,
                        None => tree.remove(key)?,
                    };
                    let sum =
                        |record: Option<&[u8]>| record.map_or(0, |it| checksum(shelf, key, it));
                    stamp.sum = stamp.sum.wrapping_add(sum(new.as_deref()));
                    stamp.sum = stamp.sum.wrapping_sub(sum(old.as_deref()));
                }
            }
            let record =
                serde_json::to_vec(&stamp).map_err(|it| sled::Error::Io(io::Error::from(it)))?;
            trees[changes.len()].insert(stamp::SHELF, record)?;
            Ok(stamp)
        });
        self.stamp = written.map_err(|TransactionError::<Infallible>::Storage(error)| error)?;
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.db.flush()?;
        // sled leaves the log buffers that it has finished with on a list of this thread's, which
        // would hold on to them, at 512 KiB each, until dozens more flushes had filled it.
        sled::crossbeam_pin().flush();
        Ok(files::sync(self.copy.path(), &mut self.next_blob)?)
    }

    /// sled does not notice that it has failed to write a blob. It then waits for that for ever,
    /// in a read or when it is dropped.
    pub fn knows_it_failed(&self) -> bool {
        self.db.context.global_error().is_err()
    }

    /// For one that has failed.
    pub fn abandon(self) {
        let knows_it_failed = self.knows_it_failed();
        drop(self.copy);
        if knows_it_failed { close(self.db) } else { std::mem::forget(self.db) }
    }
}
