//! Builds a new store beside the present one, and then puts it in its place. sled does not shrink
//! its log when records are removed, and each start copies all of that.

use super::contents::Changes;
use super::engine::Engine;
use super::{Database, with_scratch};
use crate::StoreError;

const BATCH_BYTES: usize = 256 << 10;

/// A new store that is being filled.
pub struct Rewrite {
    engine: Engine,
    batch: Changes,
    batch_bytes: usize,
}

impl Rewrite {
    /// Adds a record.
    pub fn put(&mut self, table: &[u8], key: &[u8], record: &[u8]) -> Result<(), StoreError> {
        self.batch.entry(table.into()).or_default().insert(key.into(), Some(record.into()));
        self.batch_bytes += key.len() + record.len();
        if self.batch_bytes > BATCH_BYTES { self.write_batch() } else { Ok(()) }
    }

    fn write_batch(&mut self) -> Result<(), StoreError> {
        self.batch_bytes = 0;
        self.engine.write(&std::mem::take(&mut self.batch))?;
        self.engine.sync()
    }
}

impl Database {
    /// Replaces the store with one that holds what `fill` puts into it. If this fails or the
    /// process dies, the store is whole, as the old one or as the new. After a failure, this
    /// database must be dropped. Nothing else may use it meanwhile.
    pub fn rewrite(
        &self,
        fill: impl FnOnce(&mut Rewrite) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        with_scratch(&self.dir, |_| {
            let engine = Engine::create(&self.dir, self.writer.lock().engine.saves())?;
            let mut new = Rewrite { engine, batch: Changes::new(), batch_bytes: 0 };
            let installed = fill(&mut new).and_then(|()| new.write_batch()).and_then(|()| {
                // The old sled's path is about to lead to the new one's files.
                self.writer.lock().engine.remove_link();
                new.engine.install(&self.dir)?;
                new.engine.trees()
            });
            let trees = match installed {
                Ok(trees) => trees,
                Err(error) => {
                    new.engine.abandon();
                    return Err(error);
                }
            };
            let mut writer = self.writer.lock();
            writer.synced_saves = new.engine.saves();
            self.contents.write().trees = Ok(trees);
            std::mem::replace(&mut writer.engine, new.engine).close();
            Ok(())
        })
    }
}
