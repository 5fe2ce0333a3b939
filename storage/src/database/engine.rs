//! Wraps one opening of sled, which is good until its first failed write.

use std::convert::Infallible;
use std::path::Path;
use std::{fs, io};

use sled::transaction::{TransactionError, TransactionalTree};
use sled::{Transactional, Tree};

use super::check::{close, open_checked};
use super::checkpoint::{self, Checkpoint, checksum};
use super::contents::{Changes, Trees};
use super::files;
use super::working_copy::WorkingCopy;
use crate::StoreError;
use crate::fs_util::optional;
use crate::layout::ACCEPT;

/// An open sled, with the checkpoint of its last save.
pub struct Engine {
    db: sled::Db,
    checkpoint: Checkpoint,
    next_blob: u64,
    copy: WorkingCopy,
}

impl Engine {
    /// Recovers and checks a copy of the store, and only then puts it in the store's place. So
    /// whatever fails, the store keeps all that was saved. The scratch folder must be empty.
    pub fn open(dir: &Path, min_saves: u64) -> Result<Self, StoreError> {
        let copy = WorkingCopy::new(dir)?;
        let (db, checkpoint) = open_checked(dir, copy.path(), min_saves)?;
        let mut engine = Self { db, checkpoint, next_blob: 0, copy };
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

    /// Makes an empty store in the scratch folder, whose saves are numbered on from `saves`.
    pub fn create(dir: &Path, saves: u64) -> Result<Self, StoreError> {
        let copy = WorkingCopy::empty(dir)?;
        let db = files::config(copy.path()).open()?;
        Ok(Self { db, checkpoint: Checkpoint::new(saves, 0), next_blob: 0, copy })
    }

    /// Syncs this engine's files, and puts them in the store's place.
    pub fn install(&mut self, dir: &Path) -> Result<(), StoreError> {
        self.write(&Changes::new())?;
        self.sync()?;
        files::sync_top(self.copy.path())?;
        self.copy.install()?;
        checkpoint::reset_saves(dir, self.saves())?;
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

    /// Returns how many saves the store has had.
    pub fn saves(&self) -> u64 {
        self.checkpoint.saves
    }

    /// Returns the tree of each table except the checkpoint's.
    pub fn trees(&self) -> Result<Trees, StoreError> {
        let tables = self.db.tree_names().into_iter().filter(|name| *name != checkpoint::TABLE);
        tables.map(|name| Ok((name.clone(), self.db.open_tree(name)?))).collect()
    }

    /// Writes all of the changes or none, together with the next checkpoint.
    pub fn write(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let tables = changes.keys().map(|name| &name[..]).chain([checkpoint::TABLE.as_bytes()]);
        let trees = tables.map(|name| self.db.open_tree(name)).collect::<Result<Vec<Tree>, _>>()?;
        let written = trees[..].transaction(|trees: &Vec<TransactionalTree>| {
            let mut checkpoint = Checkpoint::new(self.checkpoint.saves + 1, self.checkpoint.sum);
            for ((table, changes), tree) in changes.iter().zip(trees) {
                for (key, new) in changes {
                    let old = match new {
                        Some(record) => tree.insert(key, record)?,
                        None => tree.remove(key)?,
                    };
                    let sum =
                        |record: Option<&[u8]>| record.map_or(0, |it| checksum(table, key, it));
                    checkpoint.sum = checkpoint.sum.wrapping_add(sum(new.as_deref()));
                    checkpoint.sum = checkpoint.sum.wrapping_sub(sum(old.as_deref()));
                }
            }
            let record = serde_json::to_vec(&checkpoint)
                .map_err(|it| sled::Error::Io(io::Error::from(it)))?;
            trees[changes.len()].insert(checkpoint::TABLE, record)?;
            Ok(checkpoint)
        });
        self.checkpoint =
            written.map_err(|TransactionError::<Infallible>::Storage(error)| error)?;
        Ok(())
    }

    /// Makes all that was written outlast a power cut.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.db.flush()?;
        // sled leaves the log buffers that it has finished with on a list of this thread's, which
        // would hold on to them, at 512 KiB each, until dozens more flushes had filled it.
        sled::crossbeam_pin().flush();
        Ok(files::sync(self.copy.path(), &mut self.next_blob)?)
    }

    /// Returns true if sled has noticed a failure. sled does not notice that it has failed to write
    /// a blob. It then waits for that for ever, in a read or when it is dropped.
    pub fn knows_it_failed(&self) -> bool {
        self.db.context.global_error().is_err()
    }

    /// Disposes of an engine whose files have been replaced.
    pub fn close(self) {
        drop(self.copy);
        close(self.db);
    }

    /// Disposes of an engine that has failed, and leaks it if dropping it could hang.
    pub fn abandon(self) {
        let knows_it_failed = self.knows_it_failed();
        drop(self.copy);
        if knows_it_failed { close(self.db) } else { std::mem::forget(self.db) }
    }
}
