//! Wraps sled so that it survives a failing disk. Changes wait in memory, and only a flush writes
//! them, so a disk that fails holds up nobody and loses nothing while the process lives.

mod check;
mod checkpoint;
mod contents;
mod engine;
mod files;
mod rewrite;
mod working_copy;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rustix::io::Errno;
use sled::IVec;

use self::contents::{Changes, Contents, Page};
use self::engine::Engine;
pub use self::rewrite::Rewrite;
use self::working_copy::{WorkingCopy, undo_interrupted_install};
use crate::StoreError;
use crate::data_dir::ensure_room;
use crate::fs_util::optional;
use crate::layout::{SCRATCH, STORE};
use crate::ownership::FileOwner;

/// The free space that must remain after a write, which is two of sled's segments.
const SPARE_BYTES: u64 = 1 << 20;
/// How many checks may each leave a thread behind before the store is given up.
const MAX_STALLED_CHECKS: u32 = 3;
const MIN_REOPEN_INTERVAL: Duration = Duration::from_millis(250);

/// The open store, with the changes that wait to be written to it.
pub struct Database {
    pub dir: PathBuf,
    pub owner: FileOwner,
    /// This is locked only for work in memory, so a change never waits for the disk.
    pub contents: RwLock<Contents>,
    /// This is shared by those who read sled, and taken alone to write or replace it. It is locked
    /// before `contents`.
    sled: RwLock<()>,
    /// This is locked through a flush, and before the other two.
    writer: Mutex<Writer>,
}

struct Writer {
    engine: Engine,
    /// The number of the last save that is known to be on disk.
    synced_saves: u64,
    failure: Option<Failure>,
}

struct Failure {
    why: String,
    /// When to open the store again, or `None` if it has been given up.
    retry: Option<Instant>,
    stalled_checks: u32,
}

/// Runs `work` with an empty folder that has room for a copy of the store.
fn with_scratch<T>(
    dir: &Path,
    work: impl FnOnce(&Path) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let scratch = dir.join(SCRATCH);
    undo_interrupted_install(dir)?;
    optional(fs::remove_dir_all(&scratch))?;
    ensure_room(dir, files::size(&dir.join(STORE))? + SPARE_BYTES)?;
    DirBuilder::new().mode(0o700).create(&scratch)?;
    let outcome = work(&scratch);
    let _ = undo_interrupted_install(dir);
    let _ = fs::remove_dir_all(&scratch);
    outcome
}

/// Returns the table, key and record of everything in some tables of a store that is not open. It
/// reads a copy, and fails unless that is whole.
pub fn read_tables(dir: &Path, tables: &[&str]) -> Result<Vec<(IVec, IVec, IVec)>, StoreError> {
    with_scratch(dir, |_| {
        let copy = WorkingCopy::new(dir)?;
        let (db, _) = check::open_checked(dir, copy.path(), 0)?;
        let read = |table: &&str| -> sled::Result<Vec<_>> {
            let entries = db.open_tree(table)?.iter();
            entries.map(|entry| entry.map(|(key, record)| ((*table).into(), key, record))).collect()
        };
        let found = tables.iter().map(read).collect::<sled::Result<Vec<_>>>();
        check::close(db);
        Ok(found?.concat())
    })
}

fn ensure_descriptor(dir: &Path) -> io::Result<()> {
    File::open(dir).map(drop)
}

/// Returns true if our own sync failed for want of a file descriptor. sled is then still good.
fn lacks_descriptors(error: &StoreError) -> bool {
    let StoreError::Io(error) = error else { return false };
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

impl Database {
    /// Opens and checks the store in `dir`. The caller must have entered `owner`.
    pub fn open(dir: &Path, owner: FileOwner) -> Result<Self, StoreError> {
        let open = || with_scratch(dir, |_| Engine::open(dir, 0));
        // One read that fails looks like damage, so damage is believed only if it is found twice.
        let engine = open().or_else(|error| match error {
            StoreError::Damaged(_) if !check::has_left_a_thread(&error) => open(),
            error => Err(error),
        })?;
        engine.remove_other_links();
        let contents = Contents::new(Ok(engine.trees()?), Changes::new());
        let writer = Writer { synced_saves: engine.saves(), engine, failure: None };
        Ok(Self {
            dir: dir.into(),
            owner,
            contents: contents.into(),
            sled: RwLock::default(),
            writer: writer.into(),
        })
    }

    /// Keeps a copy of a table in memory from now on, so that no read of it waits for the disk.
    pub fn make_resident(self: &Arc<Self>, table: &IVec) -> Result<(), StoreError> {
        if self.contents.read().resident.contains_key(table) {
            return Ok(());
        }
        // With no flush, every change that the scan misses is still waiting at its end.
        let _no_flush = self.writer.lock();
        let mut records: BTreeMap<_, _> =
            self.clone().scan(table.clone(), Vec::new()).collect::<Result<_, _>>()?;
        let mut contents = self.contents.write();
        for (key, record) in contents.waiting.get(table).into_iter().flatten() {
            match record.clone() {
                Some(record) => records.insert(key.clone(), record),
                None => records.remove(key),
            };
        }
        contents.resident.insert(table.clone(), records);
        Ok(())
    }

    /// Returns a record as it is after the waiting changes. It blocks unless the record is in memory.
    pub fn get(&self, table: &IVec, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        let in_memory = self.contents.read().get_in_memory(table, key);
        in_memory.map_or_else(|| self.get_locked(&self.sled.read(), table, key), Ok)
    }

    fn get_locked(
        &self,
        _sled: &RwLockReadGuard<()>,
        table: &IVec,
        key: &[u8],
    ) -> Result<Option<IVec>, StoreError> {
        let contents = self.contents.read();
        if let Some(record) = contents.get_in_memory(table, key) {
            return Ok(record);
        }
        let tree = contents.trees()?.get(table).cloned();
        drop(contents);
        Ok(tree.map_or(Ok(None), |tree| tree.get(key))?)
    }

    /// Writes or removes a record if the present one passes the test, and returns whether it did. It blocks.
    pub fn change_if(
        &self,
        table: &IVec,
        key: &[u8],
        new: Option<IVec>,
        test: impl FnOnce(Option<IVec>) -> Result<bool, StoreError>,
    ) -> Result<bool, StoreError> {
        // While this is held, a change that comes after the read cannot be saved, and so stays in memory.
        let sled = self.sled.read();
        let found = self.get_locked(&sled, table, key)?;
        let mut contents = self.contents.write();
        let passes = test(contents.get_in_memory(table, key).unwrap_or(found))?;
        if passes {
            contents.change(table, [(key.into(), new)])?;
        }
        Ok(passes)
    }

    fn page(&self, table: &IVec, first: &[u8]) -> Result<Page, StoreError> {
        if let Some(page) = self.contents.read().page_in_memory(table, first) {
            return Ok(page);
        }
        let _sled = self.sled.read();
        let excerpt = self.contents.read().excerpt(table, first);
        excerpt.page(table, first)
    }

    /// Returns a table's records from `first` on. No lock is held between items, and an error is
    /// the last item.
    pub fn scan(
        self: Arc<Self>,
        table: IVec,
        first: Vec<u8>,
    ) -> impl Iterator<Item = Result<(IVec, IVec), StoreError>> {
        let mut next = Some(first);
        let pages = std::iter::from_fn(move || {
            Some(match self.page(&table, &next.take()?) {
                Ok(page) => {
                    next = page.last().map(|(key, _)| [&key[..], &[0]].concat());
                    page.into_iter().filter_map(|(key, record)| Some(Ok((key, record?)))).collect()
                }
                Err(error) => vec![Err(error)],
            })
        });
        pages.flatten()
    }

    /// Visits the table, key and record of everything, as it is at one moment. Flushes wait meanwhile.
    pub fn visit_all(
        &self,
        mut visit: impl FnMut(&[u8], &[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let _no_flush = self.writer.lock();
        let moment = {
            let contents = self.contents.read();
            Contents::new(contents.trees.clone(), contents.waiting.clone())
        };
        for table in moment.tables()? {
            let mut page = moment.page(&table, &[])?;
            while let Some((last, _)) = page.last() {
                for (key, record) in &page {
                    if let Some(record) = record {
                        visit(&table, key, record)?;
                    }
                }
                page = moment.page(&table, &[&last[..], &[0]].concat())?;
            }
        }
        Ok(())
    }

    /// Writes and syncs the waiting changes. After a failure they go on waiting.
    pub fn flush(&self) -> Result<(), StoreError> {
        let writer = &mut *self.writer.lock();
        let waiting = self.contents.read().waiting_bytes as u64;
        if waiting == 0 {
            return Ok(());
        }
        let _as_owner = self.owner.enter();
        // A sled that is spared the failure stays readable, and needs no reopening.
        let needed = 2 * waiting + SPARE_BYTES;
        ensure_room(&self.dir, needed)?;
        ensure_descriptor(&self.dir)?;
        self.reopen_if_failed(writer, needed)?;
        let saved = self.save(&mut writer.engine).inspect_err(|error| {
            if !lacks_descriptors(error) {
                let (why, retry) = (error.to_string(), Some(Instant::now()));
                writer.failure = Some(Failure { why, retry, stalled_checks: 0 });
            }
        })?;
        writer.synced_saves = writer.engine.saves();
        checkpoint::note_saves(&self.dir, writer.synced_saves)?;
        self.contents.write().forget_saved(&saved);
        Ok(())
    }

    /// Waits for a flush that is under way, and refuses all later ones.
    pub fn close(&self) {
        let mut writer = self.writer.lock();
        writer.engine.remove_link();
        let why = "the gateway is stopping".into();
        writer.failure = Some(Failure { why, retry: None, stalled_checks: 0 });
    }

    fn save(&self, engine: &mut Engine) -> Result<Changes, StoreError> {
        let sled = self.sled.write();
        let changes = self.contents.read().waiting.clone();
        if let Err(error) = engine.write(&changes) {
            if !engine.knows_it_failed() {
                self.contents.write().trees = Err(error.to_string());
            }
            return Err(error);
        }
        let trees = engine.trees()?;
        self.contents.write().trees = Ok(trees);
        drop(sled);
        engine.sync().map(|()| changes)
    }

    /// Opens the store again if a write has failed, since sled then refuses all further writes.
    fn reopen_if_failed(&self, writer: &mut Writer, needed: u64) -> Result<(), StoreError> {
        let Some(failure) = &mut writer.failure else { return Ok(()) };
        let began = Instant::now();
        if failure.retry.is_none_or(|retry| began < retry) {
            return Err(StoreError::Failing(failure.why.clone()));
        }
        let engine = with_scratch(&self.dir, |scratch| {
            // Only a write shows a quota, or a limit on the size of files.
            io::copy(&mut io::repeat(0).take(needed), &mut tempfile::tempfile_in(scratch)?)?;
            Engine::open(&self.dir, writer.synced_saves)
        });
        // What looks like damage may be a read that failed, so that is tried again too.
        let engine = engine.inspect_err(|error| {
            failure.stalled_checks += u32::from(check::has_left_a_thread(error));
            let pause = MIN_REOPEN_INTERVAL.max(4 * began.elapsed());
            failure.retry = (failure.stalled_checks < MAX_STALLED_CHECKS).then(|| began + pause);
            failure.why = error.to_string();
        })?;
        let failed = std::mem::replace(&mut writer.engine, engine);
        let trees = writer.engine.trees().map_err(|error| error.to_string());
        let sled = self.sled.write();
        let failed_trees = std::mem::replace(&mut self.contents.write().trees, trees);
        drop((sled, failed_trees));
        failed.abandon();
        writer.failure = None;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use std::sync::mpsc;
    use std::time::Duration;

    use crate::{Records, Store};

    #[test]
    fn a_save_that_hangs_holds_up_no_change_no_resident_table_and_no_async_thread() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        store.table("small").put("saved", &1).unwrap();
        store.flush().unwrap();
        let (small, large) = (store.resident_table("small"), store.table("large"));
        let records = Records::open(&store, None);
        let saving = (store.database.writer.lock(), store.database.sled.write());
        let (done, progress) = mpsc::channel();
        let worker = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(async {
                let read = tokio::spawn(async move { records.get::<u8>("a", "b").await.unwrap() });
                tokio::task::yield_now().await;
                large.put("new", &2).unwrap();
                small.put("new", &3).unwrap();
                let all: Vec<u8> = small.scan(&[]).map(|entry| entry.unwrap().1).collect();
                done.send((all, small.get::<u8>("none").unwrap())).unwrap();
                read.await.unwrap()
            })
        });
        assert_eq!(progress.recv_timeout(Duration::from_secs(40)), Ok((vec![3, 1], None)));
        drop(saving);
        assert_eq!(worker.join().unwrap(), None);
    }

    #[test]
    fn a_table_reads_the_same_whatever_part_of_it_is_on_disk() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let (table, mut model) = (store.table("numbers"), BTreeMap::new());
        for step in 0..3000_u32 {
            let key = (step * 7919 % 401).to_string().into_bytes();
            // Long runs of removals leave whole pages with no record.
            if step % 3 == 0 || step / 500 % 3 == 2 {
                model.remove(&key);
                table.remove(&key).unwrap();
            } else {
                model.insert(key.clone(), step);
                table.put(&key, &step).unwrap();
            }
            if step == 1900 {
                store.resident_table("numbers");
            }
            if step % 350 == 0 {
                store.flush().unwrap();
            }
            if step % 50 == 0 {
                let found: Vec<(_, u32)> = table.scan(&key).map(Result::unwrap).collect();
                assert_eq!(found, Vec::from_iter(model.clone().split_off(&key)), "step {step}");
            }
        }
    }
}
