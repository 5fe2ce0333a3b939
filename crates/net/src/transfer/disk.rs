//! Reads and writes the files of transfers. Each file has a thread for its I/O and its checksum,
//! which the runtime waits for when it ends, so that a command that is stopped still cleans up.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use greenroom_protocol::tunnel::files::{Copied, FileFault, FileInfo, MAX_CHUNK_BYTES};
use ring::digest::{Context, SHA256};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

pub use super::path::FilePath;
use super::temp_file::TempFile;
use super::wire::broken;
use super::{Part, Result, Sink, Source};

const QUEUED_CHUNKS: usize = 8;

/// A file that is the source of a transfer.
pub struct Reader(mpsc::Receiver<Result<Part>>);

impl Reader {
    /// Opens a file, and starts to read it.
    pub async fn open(file_path: FilePath) -> Result<(FileInfo, Self)> {
        let opened = file_path.clone();
        let (file, metadata) = spawn_blocking(move || opened.open()).await.map_err(broken)??;
        let name = file_path.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let info = FileInfo { name, size: metadata.len(), mode: metadata.mode() & 0o777 };
        let (parts, queue) = mpsc::channel(QUEUED_CHUNKS);
        spawn_blocking(move || {
            let end = read(&file_path, &file, &metadata, &parts);
            let _ = parts.blocking_send(end);
        });
        Ok((info, Self(queue)))
    }
}

/// Sends the chunks, and returns the end.
fn read(
    file_path: &FilePath,
    mut file: &File,
    before: &Metadata,
    parts: &mpsc::Sender<Result<Part>>,
) -> Result<Part> {
    let (mut checksum, mut size) = (Context::new(&SHA256), 0);
    loop {
        let mut chunk = vec![0; MAX_CHUNK_BYTES];
        let length = file.read(&mut chunk).map_err(|error| file_path.fault(error))?;
        size += length as u64;
        if length == 0 || size > before.len() {
            break;
        }
        chunk.truncate(length);
        checksum.update(&chunk);
        parts.blocking_send(Ok(Part::Chunk(chunk.into()))).map_err(|_| FileFault::Cancelled)?;
    }
    let after = file.metadata().map_err(|error| file_path.fault(error))?;
    if size != before.len() || after.modified().ok() != before.modified().ok() {
        return Err(FileFault::Changed(file_path.label()));
    }
    Ok(Part::End { sha256: hex::encode(checksum.finish()) })
}

impl Source for Reader {
    async fn next(&mut self) -> Result<Part> {
        self.0.recv().await.unwrap_or(Err(FileFault::Cancelled))
    }
}

/// A file that is the destination of a transfer.
pub struct Writer {
    parts: mpsc::Sender<Part>,
    outcome: oneshot::Receiver<Result<Copied>>,
}

impl Writer {
    /// Starts to write a file, which appears only once its size and checksum are right.
    pub fn start(file_path: FilePath, replace: bool, file: FileInfo) -> Self {
        let (parts, queue) = mpsc::channel(QUEUED_CHUNKS);
        let (done, outcome) = oneshot::channel();
        spawn_blocking(move || done.send(write(file_path, replace, &file, queue)).ok());
        Self { parts, outcome }
    }
}

fn write(
    file_path: FilePath,
    replace: bool,
    file: &FileInfo,
    mut parts: mpsc::Receiver<Part>,
) -> Result<Copied> {
    let mut temp_file = TempFile::begin(file_path, replace, file)?;
    let (mut checksum, mut size) = (Context::new(&SHA256), 0);
    let sha256 = loop {
        match parts.blocking_recv().ok_or(FileFault::Cancelled)? {
            Part::Chunk(chunk) => {
                size += chunk.len() as u64;
                if size > file.size {
                    return Err(FileFault::Corrupt(temp_file.label()));
                }
                checksum.update(&chunk);
                temp_file.write(&chunk)?;
            }
            Part::End { sha256 } => break sha256,
        }
    };
    if size != file.size || hex::encode(checksum.finish()) != sha256 {
        return Err(FileFault::Corrupt(temp_file.label()));
    }
    temp_file.sync()?;
    // That may have taken long.
    if parts.is_closed() {
        return Err(FileFault::Cancelled);
    }
    temp_file.publish()?;
    Ok(Copied { to: temp_file.label(), size, sha256 })
}

impl Sink for Writer {
    async fn put(&mut self, part: Part) -> Result<()> {
        match self.parts.send(part).await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.finish().await.err().unwrap_or(FileFault::Cancelled)),
        }
    }

    async fn finish(&mut self) -> Result<Copied> {
        (&mut self.outcome).await.map_err(broken)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    /// Writes into an empty folder, and returns the outcome and how many entries are left there.
    fn receive(name: &str, size: u64, bytes: &'static str) -> (Result<Copied>, usize) {
        let folder = tempfile::tempdir().unwrap();
        let (sender, parts) = mpsc::channel(2);
        for part in [Part::Chunk(bytes.into()), Part::End { sha256: SHA256_OF_ABC.into() }] {
            assert!(sender.try_send(part).is_ok());
        }
        let file = FileInfo { name: name.into(), size, mode: 0o644 };
        let outcome = write(FilePath::local(folder.path().join("in/")), false, &file, parts);
        (outcome, folder.path().read_dir().unwrap().count())
    }

    #[test]
    fn only_what_matches_the_size_and_the_checksum_is_kept() {
        assert!(matches!(receive("f", 3, "abc"), (Ok(_), 1)));
        for (size, bytes) in [(3, "abd"), (2, "abc"), (4, "abc")] {
            assert!(matches!(receive("f", size, bytes), (Err(FileFault::Corrupt(_)), 0)));
        }
    }

    #[test]
    fn the_name_that_a_source_gives_cannot_choose_the_folder() {
        for name in ["../f", "a/f", "..", ""] {
            assert!(matches!(receive(name, 3, "abc"), (Err(FileFault::Broken(_)), 0)), "{name}");
        }
    }
}
