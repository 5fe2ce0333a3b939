//! Serves the folder of `attach --share` to the gateway's transfers.

use std::io;
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::Dir;
use greenroom_protocol::tunnel::files::{Copied, FileFault, Location, Transfer};
use tokio::sync::Semaphore;

use super::disk::{FilePath, Reader, Writer};
use super::{Meter, Result, copy_file, wire};
use crate::tunnel::Stream;

/// The number of transfers that may run at once. Each has up to two threads, and a megabyte of
/// buffers.
const MAX_TRANSFERS: usize = 32;

/// The folder that this process shares, if it shares one.
pub struct Share {
    folder: Option<Arc<Dir>>,
    permits: Semaphore,
}

impl Share {
    /// Opens the folder. If there is no path, every transfer is refused.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let folder = path.map(|path| Dir::open_ambient_dir(path, cap_std::ambient_authority()));
        Ok(Self {
            folder: folder.transpose()?.map(Arc::new),
            permits: Semaphore::new(MAX_TRANSFERS),
        })
    }

    /// Carries out the transfer that a stream asks for. `is_ours` says which slots this process
    /// fills.
    pub async fn serve(
        &self,
        transfer: Transfer,
        mut stream: Stream,
        is_ours: impl Fn(&str) -> bool,
    ) {
        let [from, to] =
            transfer.ends().map(|end| end.map_or("the gateway".into(), Location::to_string));
        let resolve = |location: Location| match &self.folder {
            // A home folder is meant, and a folder named `~` would be made.
            Some(_) if Path::new(&location.path).starts_with("~") => {
                Err(FileFault::Outside(location.to_string()))
            }
            Some(folder) if is_ours(&location.slot) => {
                Ok(FilePath::shared(folder.clone(), location))
            }
            _ => Err(FileFault::NoShare(location.slot)),
        };
        let work = async |stream: &mut Stream| {
            let _permit = self.permits.try_acquire().map_err(|_| FileFault::Busy)?;
            run(transfer, stream, resolve).await
        };
        let outcome = wire::serve(&mut stream, work).await;
        match &outcome {
            Ok(copied) => tracing::info!(?from, ?to, size = copied.size, "copied a file"),
            Err(fault) => tracing::info!(?from, ?to, error = ?fault.to_string(), "copied no file"),
        }
        wire::send_outcome(&mut stream, &outcome).await;
    }
}

async fn run(
    transfer: Transfer,
    stream: &mut Stream,
    resolve: impl Fn(Location) -> Result<FilePath>,
) -> Result<Copied> {
    let meter = Meter::default();
    match transfer {
        Transfer::Read { from } => {
            let (file, mut reader) = Reader::open(resolve(from)?).await?;
            let size = file.size;
            copy_file(&mut reader, wire::send_file_info(stream, file).await?, size, &meter).await
        }
        Transfer::Write { to, replace, file } => {
            let size = file.size;
            copy_file(stream, &mut Writer::start(resolve(to)?, replace, file), size, &meter).await
        }
        Transfer::Copy { from, to, replace } => {
            let (file, mut reader) = Reader::open(resolve(from)?).await?;
            let size = file.size;
            let mut writer = Writer::start(resolve(to)?, replace, file);
            wire::report_progress(stream, &meter, copy_file(&mut reader, &mut writer, size, &meter))
                .await
        }
    }
}
