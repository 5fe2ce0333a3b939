//! Keeps the protected paths from one running server, by whichever means the machine allows.

use std::io;
use std::path::Path;

use greenroom_protocol::sandbox::Protected;

use crate::file_rules::FileRules;
use crate::folder::MoveTracker;
use crate::targets::{FileId, Targets, file_id};
use crate::view::{Findings, View};
use crate::watch::Watched;
use crate::{Program, Sandbox, layout, toolchain};

/// The launcher's side of a sandbox.
pub struct Guard {
    pub sandbox: Sandbox,
    pub rules: FileRules,
    /// The machine's own protected paths, which do not change with the config.
    fixed: Vec<Protected>,
    moves: MoveTracker,
    /// The mounts, or `None` if there is no mount namespace and the Landlock rules hide the files.
    view: Option<View>,
    /// This is what stood at each `read` and `write` path at the start. Landlock's rules stay with
    /// those files.
    granted: Vec<Option<FileId>>,
}

impl Guard {
    /// Sets up the sandbox. With a namespace, the calling process is in it afterwards.
    pub fn new(sandbox: Sandbox, program: &Program) -> io::Result<Self> {
        if let Some(lack) = sandbox.support.lack(&sandbox.policy) {
            return Err(io::Error::other(lack));
        }
        toolchain::create_caches(&sandbox, program)?;
        let fixed = layout::escape_routes(&sandbox, program);
        let protected = [&sandbox.protected[..], &fixed].concat();
        let mut moves = MoveTracker::default();
        moves.track(&sandbox.protected);
        let (view, targets) = match sandbox.support.namespace {
            true => (Some(View::enter(&sandbox, program, &protected)?), Targets::default()),
            false => (None, Targets::resolve(Path::new("/"), &protected)),
        };
        let rules = FileRules::new(&sandbox, program, &targets);
        Ok(Self { granted: granted(&sandbox), sandbox, rules, fixed, moves, view })
    }

    /// Looks at the protected paths again, and hides what has changed where that is possible.
    pub fn refresh(&mut self) -> io::Result<Findings> {
        let protected = self.moves.with_moved([&self.sandbox.protected[..], &self.fixed].concat());
        let mut findings = match &mut self.view {
            Some(view) => view.refresh(&protected)?,
            None => {
                let is_outdated = self.rules.expose(&Targets::resolve(Path::new("/"), &protected));
                Findings { is_outdated, ..Findings::default() }
            }
        };
        findings.is_outdated |= granted(&self.sandbox) != self.granted;
        Ok(findings)
    }

    /// Returns the folders whose changes call for a `refresh`, if any do.
    pub fn watched(&self) -> Option<&Watched> {
        self.view.as_ref().map(|view| &view.watched)
    }

    /// Returns whether a `refresh` is due shortly even if nothing changes.
    pub fn is_settling(&self) -> bool {
        self.view.as_ref().is_some_and(View::is_settling)
    }
}

fn granted(sandbox: &Sandbox) -> Vec<Option<FileId>> {
    let paths = sandbox.policy.paths.iter().flat_map(|paths| paths.read.iter().chain(&paths.write));
    let is_protected = |path: &Path| sandbox.protected.iter().any(|it| it.path == path);
    paths
        .map(|path| path.metadata().ok().filter(|_| !is_protected(path)).map(|it| file_id(&it)))
        .collect()
}
