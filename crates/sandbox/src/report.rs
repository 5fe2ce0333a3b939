//! Tells the operator what confines a server, and what undoes it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::targets::{Kind, Targets};
use crate::{Program, Sandbox, layout, staging};

/// A description of how a server is confined on this machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// The kernel features in use. It is empty for a server that has no sandbox.
    pub mechanisms: Vec<&'static str>,
    /// The folders in which it cannot create or rename entries, because of the gateway's files.
    pub no_new_files_in: Vec<PathBuf>,
    /// Sentences that say what weakens the sandbox or hinders the server, and what to do.
    pub warnings: Vec<String>,
}

impl Report {
    /// Describes the sandbox that this server gets if it is started now.
    pub fn new(sandbox: &Sandbox, program: &Program) -> Self {
        let Sandbox { support, policy, .. } = sandbox;
        if support.lack(policy).is_some() {
            return Self::default();
        }
        let used = [
            ("namespace", support.namespace),
            ("landlock", support.landlock > 0),
            ("seccomp", true),
        ];
        let mut report = Self {
            mechanisms: used
                .into_iter()
                .filter_map(|(name, is_used)| is_used.then_some(name))
                .collect(),
            ..Self::default()
        };
        report.describe_folders(sandbox, program);
        report.describe_escapes(sandbox, program);
        report
    }

    fn describe_folders(&mut self, sandbox: &Sandbox, program: &Program) {
        let targets = Targets::resolve(Path::new("/"), &sandbox.protected);
        let (mut closed, shared): (BTreeSet<PathBuf>, _) = if sandbox.support.namespace {
            let shared =
                layout::shared_folders(&layout::wanted_folders(sandbox, program), &targets);
            let data_dir = layout::staging_parent(sandbox);
            let mut mirrored = &targets.folders() - &shared;
            mirrored.retain(|it| {
                !data_dir.as_ref().is_some_and(|data_dir| staging::is_possible(data_dir, it))
            });
            (mirrored, shared)
        } else {
            let above = targets.targets.keys().flat_map(|path| path.ancestors().skip(1));
            (above.map(Into::into).collect(), BTreeSet::new())
        };
        closed.retain(|folder| layout::is_writable(folder));
        for folder in closed.intersection(&layout::wanted_folders(sandbox, program)) {
            let (missing, present): (Vec<_>, Vec<_>) =
                targets.beneath(folder).partition(|(_, it)| it.kind == Kind::Missing);
            let cure = match sandbox.support.namespace {
                true => format!("the config names {}, which is missing", list(missing)),
                false => format!(
                    "this machine allows no mount namespace. Move {} out of it",
                    list([present, missing].concat())
                ),
            };
            self.warnings.push(format!(
                "It cannot create files directly in {}, since {cure}.",
                folder.display()
            ));
        }
        for folder in shared.iter().filter(|folder| layout::is_writable(folder)) {
            let files = targets.directly_in(folder).filter(|(_, it)| it.is_replaceable()).collect();
            self.warnings.push(format!(
                "It works directly in {}, so it has an instant's access to a file of the gateway's that \
                 is being replaced there. Move {} to another folder.",
                folder.display(),
                list(files),
            ));
        }
        self.no_new_files_in = closed.into_iter().collect();
    }

    fn describe_escapes(&mut self, sandbox: &Sandbox, program: &Program) {
        let hides_sockets = sandbox.support.namespace || sandbox.support.abi() >= landlock::ABI::V9;
        let hidden = layout::escape_routes(sandbox, program);
        let is_open =
            |socket: &PathBuf| !(hides_sockets && hidden.iter().any(|it| it.path == *socket));
        for socket in layout::engine_sockets(program).into_iter().filter(is_open) {
            let socket = socket.display();
            self.warnings
                .push(format!("It can use the Docker socket {socket}, which undoes its sandbox."));
        }
        if let Some(socket) = layout::service_manager_sockets().into_iter().find(is_open) {
            let socket = socket.display();
            self.warnings
                .push(format!("It can run commands through {socket}, which undoes its sandbox."));
        }
        if rustix::process::geteuid().is_root() && sandbox.policy.paths.is_none() {
            self.warnings.push(
                "It runs as root, so it can change the system's files. Run Greenroom as another user.".into(),
            );
        }
    }
}

fn list<T>(targets: Vec<(&PathBuf, T)>) -> String {
    Vec::from_iter(targets.iter().map(|(path, _)| path.display().to_string())).join(", ")
}
