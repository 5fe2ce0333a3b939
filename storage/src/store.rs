//! Opens the data directory, which has the key files and a table for each kind of record.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::counters::SavedCounters;
use crate::data_dir;
use crate::database::Database;
use crate::keys::{ADMIN_KEY, KEY_FILES, TOKEN_KEY};
use crate::layout::{ACCEPT, FORMAT, PINNED};
use crate::ownership::FileOwner;
use crate::{OwnerGuard, StoreError, Table};

/// The table of the secrets that [`Store::secret`] makes.
pub(crate) const SECRETS: &str = "secrets";

/// An open data directory, which is locked against other processes.
pub struct Store {
    pub(crate) database: Arc<Database>,
    real_dir: PathBuf,
    is_new: bool,
    has_accepted_loss: bool,
    _lock: File,
}

impl Store {
    /// Opens or creates a data directory. One that is foreign, newer or damaged is refused and left
    /// as it is, and one of an earlier format is upgraded.
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let owner = FileOwner::of(dir);
        let _as_owner = owner.enter();
        let lock = data_dir::lock(dir)?;
        let format = data_dir::claim(dir)?;
        KEY_FILES.iter().try_for_each(|file| file.read(dir).map(drop))?;
        let is_new = dir.join(ACCEPT).try_exists()?;
        let has_accepted_loss = is_new && data_dir::has_keys(dir)?;
        let database = Arc::new(Database::open(dir, owner)?);
        // The marker comes first, since an earlier release cannot read a packed day.
        if format < FORMAT {
            data_dir::write_marker(dir)?;
        }
        let real_dir = dir.canonicalize()?;
        let store = Self { database, real_dir, is_new, has_accepted_loss, _lock: lock };
        store.pack_old_usage()?;
        Ok(store)
    }

    /// Rewrites a store that has many days of usage which are not packed. It goes by what the store
    /// holds and not by the marker, so a start that is killed leaves the work to the next.
    fn pack_old_usage(&self) -> Result<(), StoreError> {
        let counters = SavedCounters::open(self);
        if !counters.needs_rewrite()? {
            return Ok(());
        }
        tracing::info!("packing the stored usage, which makes this one start slower");
        self.database.rewrite(|new| counters.copy_packed(self, new))
    }

    /// Returns whether the operator has let this start go on with a store that lacks records.
    pub fn has_accepted_loss(&self) -> bool {
        self.has_accepted_loss
    }

    /// Returns a guard to hold while making a file that the gateway's next run must be able to use.
    /// If this process is root's and the directory is another user's, the file becomes that user's.
    pub fn as_owner(&self) -> OwnerGuard {
        self.database.owner.enter()
    }

    /// Returns the directory's canonical path, which is the same by whatever name it was opened.
    pub fn dir(&self) -> &Path {
        &self.real_dir
    }

    /// Returns the folder with an empty file for each server that has had pins.
    pub fn pinned(&self) -> PathBuf {
        self.database.dir.join(PINNED)
    }

    /// Returns the table `name`, which is created by its first write.
    pub fn table(&self, name: &str) -> Table {
        Table::new(self.database.clone(), name)
    }

    /// Returns a table that is also kept in memory, so that a worker may read it. The first call for
    /// a name reads it whole. If that fails, its reads go to the disk, and report the failure.
    pub fn resident_table(&self, name: &str) -> Table {
        let _ = self.database.make_resident(&name.into());
        self.table(name)
    }

    /// Blocks until everything written so far is on disk. After a failure it all waits in memory,
    /// where it can be read, for the next call.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.database.flush()
    }

    /// Tidies the directory for a process that exits without dropping this. Nothing more is saved.
    pub fn close(&self) {
        self.database.close();
    }

    /// Returns the key in `admin.key`, which `generate` makes when the file is missing.
    pub fn admin_key(&self, generate: impl FnOnce() -> String) -> Result<String, StoreError> {
        let _as_owner = self.as_owner();
        ADMIN_KEY.read_or_make(&self.database.dir, self.is_new, generate)
    }

    /// Returns the key in `token.key`. It is kept out of the database, whose tokens it seals.
    pub fn token_key(&self, generate: impl FnOnce() -> String) -> Result<String, StoreError> {
        let _as_owner = self.as_owner();
        TOKEN_KEY.read_or_make(&self.database.dir, self.is_new, generate)
    }

    /// Returns a secret that `generate` makes once, and that is the same ever after.
    pub fn secret(
        &self,
        name: &str,
        generate: impl FnOnce() -> String,
    ) -> Result<String, StoreError> {
        let secrets = self.table(SECRETS);
        if let Some(secret) = secrets.get(name)? {
            return Ok(secret);
        }
        let secret = generate();
        secrets.put(name, &secret)?;
        self.flush()?;
        Ok(secret)
    }
}
