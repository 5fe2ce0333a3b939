//! Reloads the config as a transaction: it is read whole and checked before anything changes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use greenroom_actors::{Apply, Changes, Protect};
use serde::Serialize;

use super::{Gateway, Live, systemd};
use crate::config::{Config, ConfigError, Occasion};
use crate::mcp;

#[derive(Debug, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reloaded {
    /// The names of the servers that were `added`, `removed`, `restarted` and `updated` in place.
    #[serde(flatten)]
    #[schema(value_type = std::collections::HashMap<String, Vec<String>>)]
    pub changes: Changes,
    /// Keys that have changed, and that take effect only when the gateway is started again.
    pub needs_restart: Vec<&'static str>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    Config(ConfigError),
    #[error("{0}; the reload is retried until it applies")]
    Transient(ConfigError),
    #[error("{} is now empty, and may be half-written; if it is meant to be, put a blank line in it", .0.display())]
    Emptied(std::path::PathBuf),
    #[error("the gateway is shutting down")]
    ShuttingDown,
}

impl From<ConfigError> for ReloadError {
    fn from(error: ConfigError) -> Self {
        if error.is_transient() { Self::Transient(error) } else { Self::Config(error) }
    }
}

impl Gateway {
    /// Returns once the new config is in force, with a future that ends when the servers that it
    /// changed have restarted or failed to.
    pub async fn reload(
        &'static self,
    ) -> Result<(Reloaded, impl Future<Output = ()>), ReloadError> {
        if !self.drain.is_draining() {
            systemd::reloading();
        }
        let result = self.swap_config().await;
        self.report_reload(result.as_ref().map(|(reloaded, _)| reloaded));
        result
    }

    /// Tries again a reload that failed for a transient cause. The same failure is not reported twice.
    pub(super) async fn retry_reload(&'static self) -> Result<(), ReloadError> {
        let result = self.swap_config().await.map(|(reloaded, _)| reloaded);
        if !matches!(result, Err(ReloadError::Transient(_))) {
            self.report_reload(result.as_ref());
        }
        result.map(drop)
    }

    fn report_reload(&self, result: Result<&Reloaded, &ReloadError>) {
        if !self.drain.is_draining() {
            match result {
                Ok(_) => systemd::ready(),
                Err(error) => systemd::reload_refused(error),
            }
        }
        let error = result.err().map(ToString::to_string);
        self.telemetry.reloaded(&self.live.load().config.telemetry, error);
        match result {
            Ok(Reloaded { changes, needs_restart, warnings }) => {
                tracing::info!(?changes, "reloaded the config");
                for warning in warnings {
                    tracing::warn!("{warning}");
                }
                for key in needs_restart {
                    tracing::warn!("the new `{key}` needs a restart of the gateway");
                }
            }
            Err(error) => {
                tracing::error!("the config was not reloaded, and nothing has changed: {error}")
            }
        }
    }

    async fn swap_config(
        &'static self,
    ) -> Result<(Reloaded, impl Future<Output = ()> + use<>), ReloadError> {
        let _turn = self.reloading.lock().await;
        let loaded = tokio::task::spawn_blocking(|| self.args.load_for(Occasion::Reload)).await;
        let loaded = loaded.map_err(|_| ReloadError::ShuttingDown)?;
        let is_transient = loaded.as_ref().is_err_and(ConfigError::is_transient);
        self.reload_is_pending.store(is_transient, Ordering::Relaxed);
        let old = self.live.load_full();
        if let Err(error) = &loaded {
            let _ = self.supervisor.send(Protect(old.config.protected_with(error))).await;
        }
        let mut config = loaded?;
        let is_emptied = |file: &&_| {
            config.files.contains(file)
                && !config.revoking_files.contains(file)
                && std::fs::metadata(file).is_ok_and(|it| it.len() == 0)
        };
        if let Some(file) = old.filled.iter().find(is_emptied) {
            return Err(ReloadError::Emptied(file.clone()));
        }
        let needs_restart = keep_fixed(&mut config, &old.config)?;
        if self.drain.is_draining() {
            return Err(ReloadError::ShuttingDown);
        }

        self.supervisor
            .send(Protect(config.protected()))
            .await
            .map_err(|_| ReloadError::ShuttingDown)?;
        let applied = self.supervisor.send(Apply(config.servers.clone())).await;
        let applied = applied.map_err(|_| ReloadError::ShuttingDown)?;
        let added = applied.backends.iter().filter(|it| applied.changes.added.contains(&it.0.name));
        self.stops.enforce(added.map(|(_, backend)| backend)).await;
        let warnings = config.warnings.clone();
        if let Some(cluster) = self.cluster {
            cluster.rekey(&config.secret_keys);
        }
        let new = Arc::new(Live::new(config, &applied, self.admin_key, &self.store, Some(&old)));
        crate::approval::settle(self, &new.servers).await;
        let replaced = self.keyring.set_users(&new.config.users);
        self.live.store(new.clone());
        // It learns nothing, but takes up the new `secretKey`.
        self.learn_secrets(Vec::new());
        self.keyring.reconfigure(&new.config.secret_keys, &replaced);
        old.superseded.cancel();
        for server in &new.servers {
            let (old, new, name) = (old.clone(), new.clone(), server.backend.name().clone());
            let personal = server.spec.personal;
            server.backend.release(move |scope| {
                let Some(user) = scope.principal() else { return false };
                let person = |live: &Live| live.access.principal(user).map(|it| it.person.clone());
                !new.access.may_use(user, &name) || (personal && person(&old) != person(&new))
            });
        }
        mcp::announce_reload(self, &old, &new);
        let settled = async { drop(join_all(applied.settling).await) };
        Ok((Reloaded { changes: applied.changes, needs_restart, warnings }, settled))
    }
}

/// Gives the keys that only a restart can change their running values. Returns those that differed.
fn keep_fixed(config: &mut Config, old: &Config) -> Result<Vec<&'static str>, ReloadError> {
    let fixed = [
        ("listen", config.listen != old.listen),
        ("adminListen", config.admin_listen != old.admin_listen),
        ("tls", config.tls.is_some() != old.tls.is_some()),
        ("dataDir", config.data_dir != old.data_dir),
        ("redis", config.redis != old.redis),
    ];
    let needs_restart =
        fixed.into_iter().filter_map(|(key, changed)| changed.then_some(key)).collect();
    // The listener stays where it is, so the new rules must be safe there.
    config.override_listen(old.listen)?;
    config.admin_listen = old.admin_listen;
    // A listener can change its certificate, but not whether it speaks TLS.
    config.tls = old.tls.clone().map(|old| config.tls.take().unwrap_or(old));
    config.data_dir.clone_from(&old.data_dir);
    config.redis.clone_from(&old.redis);
    if config.redis.is_some() && config.secret_keys.is_empty() {
        config.secret_keys.clone_from(&old.secret_keys);
    }
    Ok(needs_restart)
}
