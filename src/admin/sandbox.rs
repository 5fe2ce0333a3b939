//! Reports what confines a stdio server.

use std::path::PathBuf;

use greenroom_actors::{Backend, Transport};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The sandbox that a server gets on this node.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxReport {
    /// False for `sandbox: false`.
    pub enabled: bool,
    /// The kernel features that confine it: any of `namespace`, `landlock` and `seccomp`. It is empty
    /// for `sandbox: false`, and where this machine cannot confine it.
    pub mechanisms: Vec<String>,
    /// The paths that it may read, or null if it is not narrowed to some.
    pub read: Option<Vec<String>>,
    /// The paths that it may change, or null if it is not narrowed to some.
    pub write: Option<Vec<String>>,
    pub network: bool,
    /// The folders in which it cannot create or rename files, since the gateway's own are there.
    pub no_new_files_in: Vec<String>,
    /// What weakens the sandbox or hinders the server, and what to do about it.
    pub warnings: Vec<String>,
}

/// Gives the report, or None for a server that is no process of this gateway's.
pub async fn report(backend: &Backend) -> Option<SandboxReport> {
    let spec = backend.spec();
    let Transport::Stdio(command) = &spec.transport else { return None };
    let confinement = backend.confinement(command).await.ok()?;
    let policy = command.sandbox.clone().unwrap_or_default();
    let shown = |paths: &[PathBuf]| paths.iter().map(|it| it.display().to_string()).collect();
    Some(SandboxReport {
        enabled: command.sandbox.is_some(),
        mechanisms: confinement.mechanisms.into_iter().map(Into::into).collect(),
        read: policy.paths.as_ref().map(|paths| shown(&paths.read)),
        write: policy.paths.as_ref().map(|paths| shown(&paths.write)),
        network: policy.network,
        no_new_files_in: shown(&confinement.no_new_files_in),
        warnings: confinement.warnings,
    })
}
