//! Keeps the protected paths from one running server, by whichever means the machine allows.

use std::io;
use std::path::{Path, PathBuf};

use crate::file_rules::FileRules;
use crate::targets::Targets;
use crate::view::{Findings, View};
use crate::{Program, Protected, Sandbox, layout, toolchain};

/// The launcher's side of a sandbox.
pub struct Guard {
    pub sandbox: Sandbox,
    pub rules: FileRules,
    /// The machine's own protected paths, which do not change with the config.
    fixed: Vec<Protected>,
    /// None where there is no mount namespace, and the Landlock rules hide the files.
    view: Option<View>,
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
        let (view, targets) = match sandbox.support.namespace {
            true => (Some(View::enter(&sandbox, program, &protected)?), Targets::default()),
            false => (None, Targets::resolve(Path::new("/"), &protected)),
        };
        let rules = FileRules::new(&sandbox, program, &targets);
        Ok(Self { sandbox, rules, fixed, view })
    }

    /// Looks at the protected paths again, and hides what has changed where that is possible.
    pub fn refresh(&mut self) -> io::Result<Findings> {
        let protected = [&self.sandbox.protected[..], &self.fixed].concat();
        let Some(view) = &mut self.view else {
            let is_outdated = self.rules.expose(&Targets::resolve(Path::new("/"), &protected));
            return Ok(Findings { is_outdated, ..Findings::default() });
        };
        view.refresh(&protected)
    }

    /// Gives the folders whose changes call for a `refresh`.
    pub fn watched(&self) -> &[PathBuf] {
        self.view.as_ref().map_or(&[], |view| &view.watched)
    }

    /// Whether a `refresh` is due shortly even if nothing changes.
    pub fn is_settling(&self) -> bool {
        self.view.as_ref().is_some_and(View::is_settling)
    }
}
