//! Writes and reads backups. A backup is a `.tar.gz` of a manifest, the key files, the markers of
//! pinned servers and every record.
//!
//! Records are lines of JSON and not sled's files, which cannot be copied while they are in use.

use std::collections::BTreeMap;
use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::fs_util::names;
use crate::keys::KEY_FILES;
use crate::layout::{FORMAT, PINNED};
use crate::{Store, StoreError};

const MANIFEST: &str = "greenroom-backup.json";
const RECORDS: &str = "records.jsonl";
/// The largest size of a backup once it is unpacked.
const MAX_BYTES: u64 = 1 << 30;

/// The reason why a file cannot be used as a backup.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a Greenroom backup")]
    Foreign,
    #[error("it has format {0}, from a newer Greenroom; this one reads format {FORMAT}")]
    Newer(u32),
    #[error("it is cut short or damaged: {0}")]
    Damaged(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// When the backup was made, in seconds since 1970.
    #[serde(default)]
    made: u64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(rename = "shelf")]
    table: String,
    /// The record's key, in Base64.
    key: String,
    record: String,
}

/// One record of one table, as a backup holds it.
pub(crate) struct BackupRecord {
    pub table: String,
    pub key: Vec<u8>,
    pub json: String,
}

/// A backup that has been read to its end and found whole.
pub struct Backup {
    /// When the backup was made, in seconds since 1970.
    pub made: u64,
    /// The contents of each file, by its path in the data directory.
    pub(crate) files: BTreeMap<String, Vec<u8>>,
    pub(crate) records: Vec<BackupRecord>,
}

impl Store {
    /// Returns a backup of all tables except those in `left_out`. It blocks, and needs no room on
    /// the disk.
    pub fn back_up(&self, left_out: &[&str], now: u64) -> Result<Vec<u8>, StoreError> {
        let mut lines = Vec::new();
        self.database.visit_all(|table, key, record| {
            let [table, record] =
                [table, record].map(|it| String::from_utf8_lossy(it).into_owned());
            if !left_out.contains(&table.as_str()) {
                let line = Line { table, key: BASE64_STANDARD.encode(key), record };
                serde_json::to_writer(&mut lines, &line)?;
                lines.push(b'\n');
            }
            if lines.len() as u64 >= MAX_BYTES {
                return Err(io::Error::other("the records exceed 1 GiB").into());
            }
            Ok(())
        })?;

        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        let mut add = |path: &str, bytes: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now);
            archive.append_data(&mut header, path, bytes)
        };
        add(MANIFEST, &serde_json::to_vec(&Manifest { format: FORMAT, made: now })?)?;
        for file in KEY_FILES {
            let missing = || io::Error::other(format!("{} is missing", file.name));
            let key = file.read(&self.database.dir)?.ok_or_else(missing)?;
            add(file.name, format!("{key}\n").as_bytes())?;
        }
        for name in names(&self.pinned())?.iter().filter(|name| is_digest(name)) {
            add(&format!("{PINNED}/{name}"), &[])?;
        }
        add(RECORDS, &lines)?;
        Ok(archive.into_inner()?.finish()?)
    }
}

fn is_digest(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns true if a restore may write this path. No other is written, whatever an archive names.
fn is_restorable(path: &str) -> bool {
    KEY_FILES.iter().any(|file| file.name == path)
        || path.split_once('/').is_some_and(|(folder, name)| folder == PINNED && is_digest(name))
}

fn damaged(what: String) -> BackupError {
    io::Error::other(what).into()
}

fn unpack(entry: io::Result<tar::Entry<impl Read>>) -> io::Result<(String, Vec<u8>)> {
    let (mut entry, mut bytes) = (entry?, Vec::new());
    entry.read_to_end(&mut bytes)?;
    Ok((String::from_utf8_lossy(&entry.path_bytes()).into_owned(), bytes))
}

fn record(line: serde_json::Result<Line>) -> Option<BackupRecord> {
    let Line { table, key, record } = line.ok()?;
    Some(BackupRecord { table, key: BASE64_STANDARD.decode(key).ok()?, json: record })
}

impl Backup {
    /// Reads a whole backup into memory and checks it.
    pub fn read(source: impl Read) -> Result<Self, BackupError> {
        let mut archive = tar::Archive::new(GzDecoder::new(source).take(MAX_BYTES + (1 << 20)));
        let mut entries = archive.entries()?;
        let is_manifest = |entry: &tar::Entry<_>| *entry.path_bytes() == *MANIFEST.as_bytes();
        let first = entries.next().and_then(Result::ok).filter(is_manifest);
        let (_, manifest) = unpack(Ok(first.ok_or(BackupError::Foreign)?))?;
        let Manifest { format, made } =
            serde_json::from_slice(&manifest).map_err(io::Error::from)?;
        if format > FORMAT {
            return Err(BackupError::Newer(format));
        }
        let mut files = entries.map(unpack).collect::<io::Result<BTreeMap<_, _>>>()?;
        // gzip's checksum comes after the end of the archive.
        let mut rest = archive.into_inner();
        io::copy(&mut rest, &mut io::sink())?;
        if rest.limit() == 0 {
            return Err(damaged("it unpacks to more than 1 GiB".into()));
        }

        let mut needed = KEY_FILES.iter().map(|file| file.name).chain([RECORDS]);
        if let Some(name) = needed.find(|name| !files.contains_key(*name)) {
            return Err(damaged(format!("it lacks {name}")));
        }
        let lines = files.remove(RECORDS).unwrap_or_default();
        if let Some(path) = files.keys().find(|path| !is_restorable(path)) {
            return Err(damaged(format!("it holds {path:?}")));
        }
        let records = serde_json::Deserializer::from_slice(&lines).into_iter().map(record);
        let records: Option<_> = records.collect();
        let records = records.ok_or_else(|| damaged(format!("{RECORDS} cannot be read")))?;
        Ok(Self { made, files, records })
    }
}
