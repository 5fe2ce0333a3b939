//! A backup: a `.tar.gz` of a manifest, the key files, the marks of pins and every record.
//!
//! Records are lines of JSON and not sled's files, which cannot be copied while they are in use.

use std::collections::BTreeMap;
use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::data_dir::{FORMAT, PINNED, names};
use crate::keys::KEY_FILES;
use crate::{Store, StoreError};

const MANIFEST: &str = "greenroom-backup.json";
const RECORDS: &str = "records.jsonl";
/// Unpacked.
const MAX_BYTES: u64 = 1 << 30;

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
    /// Seconds since 1970.
    #[serde(default)]
    made: u64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    shelf: String,
    /// In Base64.
    key: String,
    record: String,
}

pub(crate) struct Record {
    pub shelf: String,
    pub key: Vec<u8>,
    pub json: String,
}

/// One that has been read to its end, and found whole.
pub struct Backup {
    /// Seconds since 1970.
    pub made: u64,
    /// By their paths in the data directory.
    pub(crate) files: BTreeMap<String, Vec<u8>>,
    pub(crate) records: Vec<Record>,
}

impl Store {
    /// Of all shelves but those `left_out`. It blocks, and needs no room on the disk.
    pub fn back_up(&self, left_out: &[&str], now: u64) -> Result<Vec<u8>, StoreError> {
        let mut lines = Vec::new();
        self.database.visit_all(|shelf, key, record| {
            let [shelf, record] =
                [shelf, record].map(|it| String::from_utf8_lossy(it).into_owned());
            if !left_out.contains(&shelf.as_str()) {
                let line = Line { shelf, key: BASE64_STANDARD.encode(key), record };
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

/// No other path is ever written, whatever an archive names.
fn is_ours(path: &str) -> bool {
    KEY_FILES.iter().any(|file| file.name == path)
        || path.split_once('/').is_some_and(|(folder, name)| folder == PINNED && is_digest(name))
}

fn flaw(what: String) -> BackupError {
    io::Error::other(what).into()
}

fn unpack(entry: io::Result<tar::Entry<impl Read>>) -> io::Result<(String, Vec<u8>)> {
    let (mut entry, mut bytes) = (entry?, Vec::new());
    entry.read_to_end(&mut bytes)?;
    Ok((String::from_utf8_lossy(&entry.path_bytes()).into_owned(), bytes))
}

fn record(line: serde_json::Result<Line>) -> Option<Record> {
    let Line { shelf, key, record } = line.ok()?;
    Some(Record { shelf, key: BASE64_STANDARD.decode(key).ok()?, json: record })
}

impl Backup {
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
            return Err(flaw("it unpacks to more than 1 GiB".into()));
        }

        let mut needed = KEY_FILES.iter().map(|file| file.name).chain([RECORDS]);
        if let Some(name) = needed.find(|name| !files.contains_key(*name)) {
            return Err(flaw(format!("it lacks {name}")));
        }
        let lines = files.remove(RECORDS).unwrap_or_default();
        if let Some(path) = files.keys().find(|path| !is_ours(path)) {
            return Err(flaw(format!("it holds {path:?}")));
        }
        let records = serde_json::Deserializer::from_slice(&lines).into_iter().map(record);
        let records: Option<_> = records.collect();
        let records = records.ok_or_else(|| flaw(format!("{RECORDS} cannot be read")))?;
        Ok(Self { made, files, records })
    }
}
