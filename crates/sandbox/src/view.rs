//! Builds a server's view of the file system in a mount namespace, and keeps it right while the
//! gateway's files are replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use greenroom_protocol::sandbox::Protected;
use rustix::io::Errno;

use crate::folder::{open_folder, path_of};
use crate::mirror::{Mirror, mode_for};
use crate::staging::{self, Staging};
use crate::targets::{Kind, Target, Targets, file_id};
use crate::watch::Watched;
use crate::{Program, Sandbox, layout, mounts, namespace, toolchain};

/// The number of times that the mounts are tried. One fails if its file is replaced at that very
/// moment.
const MAX_ATTEMPTS: usize = 100;

/// The mounts of one sandbox.
pub struct View {
    /// The root folder outside the namespace, where nothing is hidden.
    outside: OwnedFd,
    /// The data directory by its path, and as it was in this namespace before it was hidden.
    data_dir: Option<(PathBuf, OwnedFd)>,
    /// The folders in which the server is meant to create files.
    wanted: BTreeSet<PathBuf>,
    mirrors: BTreeMap<PathBuf, Mirror>,
    /// The mirrors whose folders have been moved. They no longer change, and are closed with the rest.
    moved: Vec<Mirror>,
    /// The protected paths as they were at the last refresh.
    targets: Targets,
    /// The folders whose changes call for a `refresh`.
    pub watched: Watched,
}

/// The problems that a refresh found, which mounts cannot put right.
#[derive(Default)]
pub struct Findings {
    /// True if a new sandbox would be tighter or more complete than this one.
    pub is_outdated: bool,
    /// True if a file that the gateway reads is missing from a folder where the server could create it.
    pub lacks_secret: bool,
}

impl View {
    /// Enters a new namespace, and hides the protected paths in it.
    pub fn enter(
        sandbox: &Sandbox,
        program: &Program,
        protected: &[Protected],
    ) -> io::Result<Self> {
        let outside = open_folder(Path::new("/"))?;
        namespace::enter(sandbox.support.landlock > 0)?;
        toolchain::adapt_system_files(sandbox)?;
        let wanted = layout::wanted_folders(sandbox, program);
        let data_dir = layout::staging_parent(sandbox)
            .and_then(|path| open_folder(&path).ok().map(|it| (path, it)));
        let mut view = Self {
            outside,
            data_dir,
            wanted,
            mirrors: BTreeMap::new(),
            moved: Vec::new(),
            targets: Targets::default(),
            watched: Watched::new(),
        };
        view.apply_with_retries(protected, true)?;
        Ok(view)
    }

    /// Hides whatever has been replaced, or is newly protected.
    pub fn refresh(&mut self, protected: &[Protected]) -> io::Result<Findings> {
        self.apply_with_retries(protected, false)
    }

    /// Returns a path to the real file, which leads past all mounts of the sandbox.
    fn outside(&self, path: &Path) -> PathBuf {
        path_of(&self.outside).join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Makes the staging folder for a mirror of `folder`, if the server can be let to create entries there.
    fn stage(&self, folder: &Path) -> Option<(Staging, PathBuf)> {
        let (path, inside) = self.data_dir.as_ref()?;
        let (data_dir, real) = (self.outside(path), self.outside(folder));
        let name = Path::new(&staging::own_folder_name()).join(self.mirrors.len().to_string());
        let mode = mode_for(folder).ok().filter(|_| staging::is_possible(&data_dir, &real))?;
        let staging = Staging::create(&data_dir.join(&name), &real, folder, mode).ok()?;
        Some((staging, path_of(inside).join(name)))
    }

    fn apply_with_retries(
        &mut self,
        protected: &[Protected],
        is_first: bool,
    ) -> io::Result<Findings> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let targets = Targets::resolve(&path_of(&self.outside), protected);
            let outcome = self.apply(&targets, is_first);
            self.targets = targets;
            match outcome {
                Err(error)
                    if error.kind() == io::ErrorKind::InvalidInput && attempts < MAX_ATTEMPTS => {}
                outcome => return outcome,
            }
        }
    }

    /// Returns whether a mirror has an entry that a later `refresh` will show.
    pub fn is_settling(&self) -> bool {
        self.mirrors.values().any(Mirror::is_settling)
    }

    /// Makes the mounts that protect these targets. A mirror is made only before the server starts.
    /// One that is made later would not hold a server that already has the real folder open.
    fn apply(&mut self, targets: &Targets, is_first: bool) -> io::Result<Findings> {
        let mut findings = Findings::default();
        let folders = targets.folders();
        self.moved.extend(self.mirrors.extract_if(.., |_, it| !it.is_in_place()).map(|(_, it)| it));
        let mirrored = Vec::from_iter(self.mirrors.keys().cloned());
        let paths =
            targets.ancestors.iter().chain(targets.targets.keys()).chain(&folders).chain(&mirrored);
        let shared = layout::shared_folders(&self.wanted, targets);
        // A folder sorts before its contents, so each mount is made on top of those above it.
        for path in BTreeSet::from_iter(paths) {
            let outcome = (|| {
                match targets.targets.get(path) {
                    Some(target) => protect(path, target)?,
                    None => pin(path)?,
                }
                if let Some(mirror) = self.mirrors.get_mut(path) {
                    findings.is_outdated |= mirror.refresh(targets)? || shared.contains(path);
                } else if is_first && folders.contains(path) && !shared.contains(path) {
                    self.mirrors
                        .insert(path.clone(), Mirror::mount(path, targets, self.stage(path))?);
                } else if folders.contains(path) {
                    findings.is_outdated |= !shared.contains(path);
                    findings.lacks_secret |= layout::lacks_secret(targets, path);
                    hide_copies(path, targets)?;
                }
                Ok(())
            })();
            ignore_missing(outcome).map_err(|error| with_path(error, path))?;
        }
        self.list_watched(targets, &folders);
        Ok(findings)
    }

    /// Records which folders to watch. Any entry matters in a folder that holds a protected file.
    /// Further up, only the way there does.
    fn list_watched(&mut self, targets: &Targets, folders: &BTreeSet<PathBuf>) {
        let real = folders.iter().chain(self.mirrors.keys()).map(|it| self.outside(it));
        let staged =
            self.mirrors.values().filter_map(|mirror| Some(mirror.staging_folder()?.into()));
        let mut watched: Watched = real.chain(staged).map(|folder| (folder, None)).collect();
        for path in targets.ancestors.iter().chain(targets.targets.keys()) {
            if let Some((folder, name)) = path.parent().zip(path.file_name())
                && let Some(names) =
                    watched.entry(self.outside(folder)).or_insert(Some(Default::default()))
            {
                names.insert(name.into());
            }
        }
        self.watched = watched;
    }
}

impl Drop for View {
    /// Carries the server's last entries to the real folders, and removes the mirrors. The server must have ended.
    fn drop(&mut self) {
        std::mem::take(&mut self.mirrors)
            .into_values()
            .rev()
            .chain(self.moved.drain(..))
            .for_each(|mirror| mirror.close(&self.targets));
        if let Some((path, _)) = &self.data_dir {
            let _ = fs::remove_dir_all(self.outside(path).join(staging::own_folder_name()));
        }
    }
}

/// Adds the path to an error's text. A shortage keeps its error number, by which the gateway knows
/// to try again.
fn with_path(error: io::Error, path: &Path) -> io::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::NOMEM | Errno::MFILE | Errno::NFILE) => error,
        _ => io::Error::new(error.kind(), format!("{}: {error}", path.display())),
    }
}

fn protect(path: &Path, target: &Target) -> io::Result<()> {
    match (target.kind, target.is_hidden()) {
        (Kind::Missing, _) => Ok(()),
        (Kind::Symlink, _) => pin(path),
        (Kind::Folder, true) => mounts::hide_folder(path),
        (Kind::File | Kind::Socket, true) => mounts::hide_file(path),
        (Kind::Folder | Kind::File | Kind::Socket, false) => mounts::make_read_only(path),
    }
}

/// Keeps a path from being renamed. Nothing can be moved across a mount, so a path is pinned only
/// if a server could rename it.
fn pin(path: &Path) -> io::Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    if mounts::is_read_only(folder) || !(layout::is_ours(folder) || layout::is_writable(folder)) {
        return Ok(());
    }
    mounts::pin(path)
}

fn hide_copies(folder: &Path, targets: &Targets) -> io::Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.metadata().is_ok_and(|it| it.is_file() && targets.hides_file(&path, file_id(&it)))
        {
            ignore_missing(mounts::hide_file(&path))?;
        }
    }
    Ok(())
}

/// Treats a missing path as a success. A path that a mirror leaves out, or that has just been
/// removed, needs no mount.
fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
