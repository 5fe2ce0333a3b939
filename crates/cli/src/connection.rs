//! Works out where a running gateway is and which key to show it, for every command that talks to
//! one.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use greenroom_config::{self as config, Config, ConfigError};
use greenroom_net::http::{Target, local_url};
use greenroom_protocol::sandbox::{Protected, Protection};
use greenroom_protocol::uri;
use greenroom_storage::admin_key_path;
use tokio_rustls::rustls::ClientConfig;
use url::Url;

use super::failure::{Exit, Failure};
use super::pinned;

/// The arguments that say where the gateway is.
#[derive(Args)]
pub struct ConnectionArgs {
    /// The gateway's base URL [default: the config's listener]
    #[arg(long, env = "GREENROOM_URL", hide_env_values = true)]
    url: Option<String>,
    /// An API key [default: the admin key, which goes only to the config's listener]
    #[arg(long, env = "GREENROOM_KEY", hide_env_values = true)]
    key: Option<String>,
    /// The config [default: ./greenroom.yaml, /etc/greenroom/greenroom.yaml, or a built-in one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the admin key is, in place of the config's `dataDir`
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// The address of a gateway, with the key and the TLS settings for it.
pub struct Connection {
    /// The URL always ends in a slash.
    base: Url,
    key: Key,
    locality: Locality,
}

/// Says whether the gateway is this machine's own, which decides how it is reached and trusted.
enum Locality {
    /// This is the config's own listener, with a pinned certificate if it has `tls`. It is reached
    /// directly, since no proxy may see the admin key.
    Local {
        pin: Option<Arc<ClientConfig>>,
    },
    Remote {
        extra_roots: Option<String>,
    },
}

/// The routes that a command needs. With `adminListen` they are on different listeners.
#[derive(Clone, Copy)]
pub enum Routes {
    Mcp,
    Admin,
}

enum Key {
    Given(String),
    /// This file is read for each request, since the gateway may make it only after this command
    /// has begun.
    Admin(PathBuf),
    None,
}

impl ConnectionArgs {
    /// Returns the connection for the MCP routes.
    pub fn resolve(&self) -> Result<Connection, Box<dyn Error>> {
        self.resolve_for(Routes::Mcp)
    }

    /// Returns the connection for these routes. It contacts nothing, and reads the config only for
    /// what the flags leave open.
    pub fn resolve_for(&self, routes: Routes) -> Result<Connection, Box<dyn Error>> {
        let url = non_empty(&self.url).map(base_url).transpose()?;
        let key = non_empty(&self.key).map(|key| Key::Given(key.into()));
        Ok(match (url, key) {
            (Some(base), Some(key)) => self.remote(base, key),
            (None, Some(key)) => Connection { key, ..self.local(routes)? },
            (None, None) => self.local(routes)?,
            (Some(base), None) => match self.local(routes) {
                Ok(local) if local.base == base => local,
                Err(error) if self.config.is_some() => return Err(error),
                // A config that happens to lie here says nothing about a gateway elsewhere.
                Ok(_) | Err(_) => self.remote(base, Key::None),
            },
        })
    }

    /// Returns as much of the config as this shell can read, and a message for each value that it
    /// lacks.
    pub fn config(&self) -> Result<(Config, Vec<String>), ConfigError> {
        let (mut config, missing) = config::load_for_diagnosis(self.config_file().as_deref())?;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        Ok((config, missing))
    }

    /// Gives the paths to keep from the servers of `attach`: those of its own config, and those of a
    /// gateway that would run here.
    pub fn protected(&self) -> Vec<Protected> {
        let secret = |path| Protected { path, protection: Protection::Secret };
        let configs = BTreeSet::from([self.config_file(), config::find(None), None]);
        let files =
            configs.iter().flat_map(|file| match config::load_for_diagnosis(file.as_deref()) {
                Ok((config, _)) => config.protected(),
                Err(error) => error.files().iter().cloned().map(secret).collect(),
            });
        files
            .chain(self.data_dir.iter().filter_map(|it| it.canonicalize().ok()).map(secret))
            .collect()
    }

    /// Returns the path that `--config` gave, if any.
    pub fn named_config(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    fn config_file(&self) -> Option<PathBuf> {
        config::find(self.config.as_deref())
    }

    /// Makes the connection to a gateway other than the config's own.
    ///
    /// Only a config that was named adds to what is trusted. A fault in it stops nothing, since a
    /// URL and a key are the way round a broken config.
    fn remote(&self, base: Url, key: Key) -> Connection {
        let file = self.config.as_deref().filter(|_| base.scheme() == "https");
        let extra_roots = file.and_then(|file| {
            config::extra_roots(file).unwrap_or_else(|error| {
                crate::output::print_stderr(&format!(
                    "warning: going on without `caFile`: {error}"
                ));
                None
            })
        });
        Connection { base, key, locality: Locality::Remote { extra_roots } }
    }

    /// Makes the connection to the gateway that `serve` would run here.
    fn local(&self, routes: Routes) -> Result<Connection, Box<dyn Error>> {
        let site = config::locate(self.config_file().as_deref()).map_err(|error| {
            format!("{error}\nWith --url and --key, this command does not need the config.")
        })?;
        let listener = match routes {
            Routes::Mcp => site.listen,
            Routes::Admin => site.admin_listen.unwrap_or(site.listen),
        };
        Ok(Connection {
            base: base_url(&local_url(site.scheme(), listener))?,
            key: Key::Admin(admin_key_path(self.data_dir.as_ref().unwrap_or(&site.data_dir))),
            locality: Locality::Local {
                pin: site.tls.as_deref().map(pinned::trusting).transpose()?,
            },
        })
    }
}

impl Connection {
    /// Returns the target for a path such as `admin/api/servers`, with these headers and the key if
    /// there is one.
    pub fn target(&self, path: &str, headers: &[(String, String)]) -> Result<Target, String> {
        let url = self.base.join(path).map_err(|error| error.to_string())?;
        let bearer = self.key().ok().map(|key| format!("Bearer {key}"));
        let authorization = bearer.as_deref().map(|bearer| ("authorization", bearer));
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let with_roots = |roots| Target::new(&url, headers.chain(authorization), roots);
        Ok(match &self.locality {
            Locality::Local { pin: Some(pin) } => with_roots(None)?.direct().trusting(pin.clone()),
            Locality::Local { pin: None } => with_roots(None)?.direct(),
            Locality::Remote { extra_roots } => with_roots(extra_roots.as_deref())?,
        })
    }

    /// Returns the gateway's origin, for messages. It holds no secret.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// Returns what to tell someone whom the gateway has answered with 401.
    pub fn key_advice(&self) -> String {
        let cause = self.key().map_or_else(|absence| absence, |_| "it refused the key".into());
        format!("{cause}; give a valid key with --key or GREENROOM_KEY")
    }

    /// Returns the key, or why there is none.
    fn key(&self) -> Result<String, String> {
        match &self.key {
            Key::Given(key) => Ok(key.clone()),
            Key::Admin(path) => fs::read_to_string(path)
                .map(|key| key.trim().into())
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
            Key::None => Err("the admin key goes only to the config's own listener".into()),
        }
    }
}

/// Returns what follows the base URL for one server, or for all of them merged.
pub fn mcp_path(server: Option<&str>) -> String {
    server.map_or("mcp".into(), |name| format!("mcp/{}", uri::segment(name)))
}

/// Returns the trimmed value unless it is empty. Clients' config files often set a variable to
/// nothing.
pub fn non_empty(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

/// Parses the gateway's base URL. A final `/mcp` is dropped, since people also paste the URL that
/// they give to MCP clients.
pub fn base_url(text: &str) -> Result<Url, Failure> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let message = || Exit::Usage.because("the gateway's URL must be like http://127.0.0.1:7330");
    let url = url.ok_or_else(message)?;
    let path = url.path().trim_end_matches('/');
    let (origin, path) =
        (url.origin().ascii_serialization(), path.strip_suffix("/mcp").unwrap_or(path));
    Url::parse(&format!("{origin}{path}/")).map_err(|_| message())
}
