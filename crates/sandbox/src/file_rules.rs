//! Works out a server's Landlock rules, and enforces them.
//!
//! Landlock can only allow. To hide a file with it, each entry beside that file is allowed by itself,
//! and so on up to the root. The folders on that way then take no new entries, and whatever appears in
//! them later is denied, which is what keeps a replaced config hidden.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::targets::{FileId, Kind, Target, Targets, file_id};
use crate::{Program, Sandbox, toolchain};

type Rights = BitFlags<AccessFs>;

/// The rules of one server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileRules(Vec<Rule>);

#[derive(Clone, Serialize, Deserialize)]
struct Rule {
    /// This is the path's bytes, since a name beside a protected file need not be UTF-8.
    path: std::ffi::OsString,
    id: FileId,
    rights: u64,
}

impl FileRules {
    /// Returns the rules for this server, which leave out `targets`.
    pub fn new(sandbox: &Sandbox, program: &Program, targets: &Targets) -> Self {
        let abi = sandbox.support.abi();
        let (all, sockets) =
            (AccessFs::from_all(abi), AccessFs::from_all(abi) & AccessFs::ResolveUnix);
        let mut allowed: Vec<(PathBuf, Rights)> = vec![("/".into(), all)];
        if let Some(paths) = &sandbox.policy.paths {
            let mut read = [toolchain::readable(program), paths.read.clone()].concat();
            if sandbox.runs_container {
                read.extend(crate::layout::engine_sockets(program));
            }
            let write = [toolchain::writable(sandbox), paths.write.clone()].concat();
            allowed =
                read.into_iter().map(|path| (path, AccessFs::from_read(abi) | sockets)).collect();
            allowed.extend(write.into_iter().map(|path| (path, all)));
        }
        let mut rules = Self::default();
        for (path, rights) in allowed {
            let Ok(path) = path.canonicalize() else { continue };
            let above = path.ancestors().skip(1).filter_map(|it| targets.targets.get(it));
            rules.allow(&path, above.fold(rights, |rights, it| rights & !denied(it)), targets);
        }
        rules
    }

    /// Allows at `path` the rights that no target beneath it denies, and the others further down.
    fn allow(&mut self, path: &Path, mut rights: Rights, targets: &Targets) {
        let Ok(metadata) = fs::symlink_metadata(path) else { return };
        if metadata.is_symlink() || targets.hides_file(path, file_id(&metadata)) {
            return;
        }
        rights &= !targets.targets.get(path).map_or(Rights::EMPTY, denied);
        let mut withheld =
            targets.beneath(path).fold(Rights::EMPTY, |all, (_, it)| all | denied(it));
        // A symlink on the way to a target may lie in a folder that has no target beneath it.
        let mut links =
            targets.ancestors.iter().filter(|it| it.starts_with(path) && it.is_symlink());
        if links.next().is_some() {
            withheld |= AccessFs::RemoveDir | AccessFs::RemoveFile;
        }
        let mut here = rights & !withheld;
        if !metadata.is_dir() {
            here &= AccessFs::from_file(ABI::V9);
        }
        if !here.is_empty() {
            self.0.push(Rule { path: path.into(), id: file_id(&metadata), rights: here.bits() });
        }
        if metadata.is_dir() && rights.intersects(withheld) {
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                self.allow(&entry.path(), rights & withheld, targets);
            }
        }
    }

    /// Returns whether these rules allow something that `targets` now denies.
    pub fn expose(&self, targets: &Targets) -> bool {
        targets.targets.iter().any(|(path, target)| {
            let above = path.ancestors().filter_map(|it| fs::symlink_metadata(it).ok());
            let ids: HashSet<FileId> = above.map(|it| file_id(&it)).collect();
            self.0
                .iter()
                .any(|rule| ids.contains(&rule.id) && rule.rights & denied(target).bits() != 0)
        })
    }

    /// Confines the calling thread, and all that it starts, for good.
    pub fn enforce(&self, sandbox: &Sandbox) -> io::Result<()> {
        let abi = sandbox.support.abi();
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))
            .map_err(io::Error::other)?;
        if sandbox.support.scopes_signals() {
            let is_narrowed = sandbox.policy.paths.is_some() || !sandbox.policy.network;
            let scopes = if is_narrowed { Scope::from_all(abi) } else { Scope::Signal.into() };
            ruleset = ruleset.scope(scopes).map_err(io::Error::other)?;
        }
        let mut ruleset = ruleset.create().map_err(io::Error::other)?;
        for Rule { path, id, rights } in &self.0 {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let Ok(file) = rustix::fs::open(path, flags, Mode::empty()).map(fs::File::from) else {
                continue;
            };
            // Another server may have put something else there since the rules were worked out.
            if file_id(&file.metadata()?) == *id {
                let rule = PathBeneath::new(file, Rights::from_bits_truncate(*rights));
                ruleset = ruleset.add_rule(rule).map_err(io::Error::other)?;
            }
        }
        ruleset.restrict_self().map(drop).map_err(io::Error::other)
    }
}

/// Returns the rights that a server must not have on a target. Names may be listed, so that every
/// folder above a target can be.
fn denied(target: &Target) -> Rights {
    let change = AccessFs::from_write(ABI::V3);
    match (target.kind, target.is_hidden()) {
        (Kind::Socket, _) => AccessFs::ResolveUnix.into(),
        (_, true) => change | AccessFs::ReadFile | AccessFs::Execute,
        (_, false) => change,
    }
}
