//! Builds a server's view of the file system in a mount namespace, and keeps it right while the
//! gateway's files are replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::mirror::{Mirror, open_folder, path_of};
use crate::targets::{Kind, Target, Targets, file_id};
use crate::{Program, Protected, Sandbox, layout, mounts, namespace};

/// The mounts of one sandbox.
pub struct View {
    /// The root folder outside the namespace, where nothing is hidden.
    outside: OwnedFd,
    shared: BTreeSet<PathBuf>,
    mirrors: BTreeMap<PathBuf, Mirror>,
    /// The folders whose changes call for a `refresh`, by paths that lead past the mirrors.
    pub watched: Vec<PathBuf>,
}

/// What a refresh found that mounts cannot put right.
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
        let targets = Targets::resolve(&path_of(&outside), protected);
        let shared = layout::shared_folders(sandbox, program, &targets);
        let mut view = Self { outside, shared, mirrors: BTreeMap::new(), watched: Vec::new() };
        view.apply(&targets, true)?;
        Ok(view)
    }

    /// Hides whatever has been replaced, or is newly protected.
    pub fn refresh(&mut self, protected: &[Protected]) -> io::Result<Findings> {
        self.apply(&Targets::resolve(&path_of(&self.outside), protected), false)
    }

    /// Whether a mirror has an entry that a later `refresh` will show.
    pub fn is_settling(&self) -> bool {
        self.mirrors.values().any(Mirror::is_settling)
    }

    /// A mirror is made only before the server starts. One that is made later would not hold a server
    /// that already has the real folder open.
    fn apply(&mut self, targets: &Targets, is_first: bool) -> io::Result<Findings> {
        let mut findings = Findings::default();
        let folders = targets.folders();
        self.mirrors.retain(|_, mirror| mirror.is_in_place());
        let mirrored = Vec::from_iter(self.mirrors.keys().cloned());
        let paths =
            targets.ancestors.iter().chain(targets.targets.keys()).chain(&folders).chain(&mirrored);
        self.watched.clear();
        // A folder sorts before its contents, so each mount is made on top of those above it.
        for path in BTreeSet::from_iter(paths) {
            let outcome = (|| {
                match targets.targets.get(path) {
                    Some(target) => protect(path, target)?,
                    None => pin(path)?,
                }
                if let Some(mirror) = self.mirrors.get_mut(path) {
                    findings.is_outdated |= mirror.refresh(targets)?;
                } else if is_first && folders.contains(path) && !self.shared.contains(path) {
                    self.mirrors.insert(path.clone(), Mirror::mount(path, targets)?);
                } else if folders.contains(path) {
                    findings.is_outdated |= !self.shared.contains(path);
                    findings.lacks_secret |= layout::lacks_secret(targets, path);
                    self.watched.push(path.clone());
                    hide_copies(path, targets)?;
                }
                Ok(())
            })();
            ignore_missing(outcome).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })?;
        }
        self.watched.extend(self.mirrors.values().map(Mirror::real_path));
        Ok(findings)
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

/// Nothing can be moved across a mount, so a path is pinned only if a server could rename it.
fn pin(path: &Path) -> io::Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    let is_ours = fs::metadata(folder)?.uid() == rustix::process::geteuid().as_raw();
    if mounts::is_read_only(folder) || !(is_ours || layout::is_writable(folder)) {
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

/// A path that a mirror leaves out, or that has just been removed, needs no mount.
fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
