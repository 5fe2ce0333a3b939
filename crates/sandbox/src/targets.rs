//! Follows each protected path through the file system, to find what must be hidden and what must
//! stay where it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Component::{Normal, ParentDir};
use std::path::{Path, PathBuf};

use greenroom_protocol::sandbox::{Protected, Protection};

/// The kernel's own limit on the symlinks in one path.
const MAX_SYMLINKS: usize = 40;

/// This is what editors and package managers append to a file's name for a copy of it.
const COPY_SUFFIXES: [&str; 13] = [
    "~",
    "#",
    ".bak",
    ".backup",
    ".orig",
    ".old",
    ".new",
    ".save",
    ".tmp",
    ".sw",
    ".dpkg-",
    "___jb_",
    ".kate-swp",
];

/// A file's device and inode.
pub type FileId = (u64, u64);

/// Returns the identity of the file that has this metadata.
pub fn file_id(metadata: &fs::Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// The kind of file that stands at a protected path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Symlink,
    Folder,
    Socket,
    Missing,
}

/// Something that a protected path ends at.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub kind: Kind,
    pub protection: Protection,
    pub id: Option<FileId>,
}

impl Target {
    /// Returns whether a server may not even read it.
    pub fn is_hidden(&self) -> bool {
        self.protection != Protection::ReadOnly
    }

    /// Returns whether an editor may put another file in its place.
    pub fn is_replaceable(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Symlink | Kind::Missing)
    }
}

/// The protected paths as they are at one moment. No path in it leads through a symlink.
#[derive(Default)]
pub struct Targets {
    pub targets: BTreeMap<PathBuf, Target>,
    /// The folders and symlinks on the way to the targets. Whoever renames one can supply other files.
    pub ancestors: BTreeSet<PathBuf>,
}

impl Targets {
    /// Resolves the paths in the file system whose root folder is at `root`.
    pub fn resolve(root: &Path, protected: &[Protected]) -> Self {
        let mut found = Self::default();
        for Protected { path, protection } in protected {
            found.follow(root, path, *protection);
        }
        let hidden_folders =
            found.targets.iter().filter(|(_, it)| it.kind == Kind::Folder && it.is_hidden());
        let hidden_folders: Vec<PathBuf> = hidden_folders.map(|(path, _)| path.clone()).collect();
        let is_inside =
            |path: &Path| hidden_folders.iter().any(|it| path != it && path.starts_with(it));
        found.targets.retain(|path, _| !is_inside(path));
        found.ancestors.retain(|path| !is_inside(path));
        found
    }

    fn follow(&mut self, root: &Path, path: &Path, protection: Protection) {
        let names = |path: &Path| -> Vec<OsString> {
            let names = path.components().filter(|it| matches!(it, Normal(_) | ParentDir));
            names.rev().map(|it| it.as_os_str().into()).collect()
        };
        let (mut at, mut rest, mut symlinks) = (PathBuf::from("/"), names(path), 0);
        while let Some(name) = rest.pop() {
            if name == ".." {
                at.pop();
                continue;
            }
            at.push(name);
            // A path such as /dev/stdout names a descriptor or a device, and no file.
            if at.starts_with("/proc")
                || (at.parent() == Some(Path::new("/dev")) && !at.ends_with("shm"))
            {
                return;
            }
            let real = root.join(at.strip_prefix("/").unwrap_or(&at));
            let metadata = match fs::symlink_metadata(&real) {
                Ok(metadata) => metadata,
                // What the gateway may not look at, a server may not either.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return,
                Err(_) => {
                    return self.add(at, Target { kind: Kind::Missing, protection, id: None });
                }
            };
            let (kind, id) = (kind_of(&metadata), Some(file_id(&metadata)));
            if kind != Kind::Symlink && (rest.is_empty() || kind != Kind::Folder) {
                return self.add(at, Target { kind, protection, id });
            }
            if rest.is_empty() {
                self.add(at.clone(), Target { kind, protection: Protection::ReadOnly, id });
            } else {
                self.ancestors.insert(at.clone());
            }
            if kind == Kind::Symlink {
                symlinks += 1;
                let Some(link) = fs::read_link(&real).ok().filter(|_| symlinks <= MAX_SYMLINKS)
                else {
                    return;
                };
                at.pop();
                if link.is_absolute() {
                    at = "/".into();
                }
                rest.extend(names(&link));
            }
        }
        // The path ended in `..`.
        self.ancestors.remove(&at);
        self.add(at, Target { kind: Kind::Folder, protection, id: None });
    }

    fn add(&mut self, path: PathBuf, target: Target) {
        let known = self.targets.entry(path).or_insert(target);
        known.protection = known.protection.max(target.protection);
    }

    /// Returns the targets that lie directly in this folder.
    pub fn directly_in<'a>(
        &'a self,
        folder: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Target)> {
        self.beneath(folder).filter(move |(path, _)| path.parent() == Some(folder))
    }

    /// Returns the targets that lie anywhere under this path, or at it.
    pub fn beneath<'a>(
        &'a self,
        path: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Target)> {
        self.targets.range(path.to_path_buf()..).take_while(move |(it, _)| it.starts_with(path))
    }

    /// Returns the folders that hold a target which an editor may replace.
    pub fn folders(&self) -> BTreeSet<PathBuf> {
        let replaceable = self.targets.iter().filter(|(_, target)| target.is_replaceable());
        replaceable.filter_map(|(path, _)| Some(path.parent()?.into())).collect()
    }

    /// Returns whether this file is hidden, or is another name or an editor's copy of one that is.
    pub fn hides_file(&self, path: &Path, id: FileId) -> bool {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
        let mut hidden =
            self.directly_in(folder).filter(|(_, it)| it.is_hidden() && it.is_replaceable());
        hidden.any(|(hidden, target)| {
            let hidden_name = hidden.file_name().unwrap_or_default();
            hidden == path || target.id == Some(id) || is_copy(name, hidden_name, target.protection)
        })
    }
}

fn kind_of(metadata: &fs::Metadata) -> Kind {
    match metadata.file_type() {
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => Kind::Symlink,
        kind if kind.is_socket() => Kind::Socket,
        _ => Kind::File,
    }
}

/// Returns whether `name` is what an editor, or for a log logrotate, calls a copy of `original`.
fn is_copy(name: &OsStr, original: &OsStr, protection: Protection) -> bool {
    let (name, original) = (name.to_string_lossy(), original.to_string_lossy());
    let bare = |name: &str| name.trim_start_matches(['.', '#']).to_owned();
    bare(&name).strip_prefix(&bare(&original)).is_some_and(|suffix| {
        COPY_SUFFIXES.iter().any(|it| suffix.starts_with(it))
            || (protection == Protection::Output && suffix.starts_with(['.', '-']))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn resolve(root: &Path, paths: &[&str]) -> Targets {
        let secret = |path: &&str| Protected { path: path.into(), protection: Protection::Secret };
        Targets::resolve(root, &Vec::from_iter(paths.iter().map(secret)))
    }

    fn kinds(targets: &Targets) -> Vec<(&str, Kind)> {
        targets.targets.iter().map(|(path, it)| (path.to_str().unwrap(), it.kind)).collect()
    }

    #[test]
    fn every_symlink_on_the_way_is_found_as_in_a_kubernetes_volume() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        fs::create_dir_all(at("etc/..v1")).unwrap();
        fs::write(at("etc/..v1/config"), "").unwrap();
        symlink("/etc/..v1", at("etc/..data")).unwrap();
        symlink("../etc/..data/config", at("etc/config")).unwrap();
        let found = resolve(root.path(), &["/etc/./config"]);
        assert_eq!(
            kinds(&found),
            [("/etc/..v1/config", Kind::File), ("/etc/config", Kind::Symlink)]
        );
        assert_eq!(found.ancestors, ["/etc", "/etc/..data", "/etc/..v1"].map(PathBuf::from).into());
    }

    #[test]
    fn a_missing_path_is_protected_from_its_first_missing_name() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("etc")).unwrap();
        assert_eq!(
            kinds(&resolve(root.path(), &["/etc/keys/dan"])),
            [("/etc/keys", Kind::Missing)]
        );
    }

    #[test]
    fn a_hidden_folder_covers_its_contents_and_descriptors_and_loops_end_the_walk() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("data")).unwrap();
        fs::create_dir(root.path().join("dev")).unwrap();
        symlink("loop", root.path().join("loop")).unwrap();
        let found = resolve(root.path(), &["/data/key", "/data", "/dev/stdout", "/loop"]);
        assert_eq!(kinds(&found), [("/data", Kind::Folder), ("/loop", Kind::Symlink)]);
    }

    #[test]
    fn an_editors_copies_are_hidden_and_similar_names_are_not() {
        let copy = |name: &str, of: &str| is_copy(name.as_ref(), of.as_ref(), Protection::Secret);
        for name in [".env.swp", "env~", "#env#", "env.bak", "env.tmp.1234", "env.dpkg-old"] {
            assert!(copy(name, "env"), "{name}");
        }
        for name in [".venv", "environment.yml", "env.js", ".env"] {
            assert!(!copy(name, "env"), "{name}");
        }
        assert!(is_copy("audit.jsonl.1".as_ref(), "audit.jsonl".as_ref(), Protection::Output));
    }
}
