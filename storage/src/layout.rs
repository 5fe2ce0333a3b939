//! Names the files and folders in the data directory.

/// The version of the format of the data directory and of backups. Format 2 adds packed days of
/// usage, so all that is valid in format 1 is valid in it too.
pub const FORMAT: u32 = 2;
/// The file that holds the format's version.
pub const MARKER: &str = "FORMAT";
/// The folder that holds sled's files.
pub const STORE: &str = "store";
/// The name that the store has while a recovered copy takes its place.
pub const REPLACED_STORE: &str = ".store-replaced";
/// The file that holds the number of the store's last save.
pub const CHECKPOINT_FILE: &str = "store.stamp";
/// The folder with an empty file for each server that has had pins.
pub const PINNED: &str = "pinned";
/// The file that lets the next start accept a store that is missing, empty or behind, as a first
/// start must.
pub const ACCEPT: &str = ".accept-store";

/// The folder in which a copy of the store is recovered and checked.
pub const SCRATCH: &str = ".scratch";
