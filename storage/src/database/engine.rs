//! One opening of sled, which is good until its first failed write.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use sled::transaction::{TransactionError, TransactionalTree};
use sled::{Transactional, Tree};

use super::check::check;
use super::contents::{Changes, Trees};
use super::files;
use super::stamp::{self, Stamp, checksum};
use crate::StoreError;
use crate::data_dir::{ACCEPT, STORE, optional};

pub struct Engine {
    db: sled::Db,
    stamp: Stamp,
    next_blob: u64,
}

impl Engine {
    pub fn open(dir: &Path, scratch: &Path) -> Result<Self, StoreError> {
        let (store, stamp) = (dir.join(STORE), check(dir, scratch)?);
        files::remove_drafts(&store)?;
        let db = files::config(&store).open()?;
        let stamp = Stamp { snapshot: files::last_snapshot(&store)?, ..stamp };
        let mut engine = Self { db, stamp, next_blob: 0 };
        if let Err(error) = engine.write(&Changes::new()).and_then(|()| engine.sync(dir)) {
            engine.abandon();
            return Err(error);
        }
        File::open(&store)?.sync_all()?;
        stamp::reset_saves(dir, engine.saves())?;
        optional(fs::remove_file(dir.join(ACCEPT)))?;
        Ok(engine)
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
            let mut stamp = Stamp { saves: self.stamp.saves + 1, ..self.stamp };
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

    pub fn sync(&mut self, dir: &Path) -> Result<(), StoreError> {
        self.db.flush()?;
        // sled leaves the log buffers that it has finished with on a list of this thread's, which
        // would hold on to them, at 512 KiB each, until dozens more flushes had filled it.
        sled::crossbeam_pin().flush();
        Ok(files::sync(&dir.join(STORE), &mut self.next_blob)?)
    }

    /// sled does not notice that it has failed to write a blob. It then waits for that for ever,
    /// in a read or when it is dropped.
    pub fn knows_it_failed(&self) -> bool {
        self.db.context.global_error().is_err()
    }

    /// For one that has failed.
    pub fn abandon(self) {
        if !self.knows_it_failed() {
            std::mem::forget(self);
        }
    }
}
