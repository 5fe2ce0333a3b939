//! Reports what confines a stdio server.

use std::path::PathBuf;

use greenroom_actors::Backend;
use greenroom_api::SandboxReport;
use greenroom_protocol::spec::Transport;

/// Returns the report, or None for a server that is not a process of this gateway.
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
