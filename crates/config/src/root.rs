//! The top level of a config: the gateway's own settings, and the files that it includes.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use greenroom_protocol::settings::{Sizes, Timeouts};
use greenroom_protocol::spec::{Command, ServerSpec, Transport};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use url::{Position, Url};

use super::error::{Place, Result};
use super::field::Field;
use super::journal::Journal;
use super::listen::parse_listen;
use super::model::{Config, Site};
use super::scope::Scope;
use super::servers::{self, Origin, Servers};
use super::table::{Keys, Section};
use super::tree::Node;
use super::{access, capacity, clients, cluster, hooks, llm, oidc, telemetry, tls};

const KEYS: Keys = &[
    "listen",
    "adminListen",
    "tls",
    "dataDir",
    "publicUrl",
    "include",
    "timeouts",
    "sizes",
    "capacity",
    "clientTimeout",
    "envFile",
    "maxNameLength",
    "allowedOrigins",
    "caFile",
    "mcpServers",
    "servers",
    "providers",
    "modelAliases",
    "toolSearchModel",
    "pricing",
    "retry",
    "groups",
    "users",
    "anonymous",
    "oidc",
    "hooks",
    "telemetry",
    "secretKey",
    "redis",
];

/// Returns the config of a file that sets nothing.
pub fn defaults() -> Config {
    Config {
        path: None,
        listen: SocketAddr::from((Ipv4Addr::LOCALHOST, 7330)),
        admin_listen: None,
        tls: None,
        data_dir: dirs::data_local_dir().unwrap_or_else(|| "/var/lib".into()).join("greenroom"),
        public_url: None,
        allowed_origins: Vec::new(),
        timeouts: Timeouts::default(),
        sizes: Sizes::default(),
        capacity: Default::default(),
        client_timeout: Duration::from_secs(120),
        max_name_length: 64,
        servers: Vec::new(),
        server_names: Vec::new(),
        llm: Default::default(),
        groups: Vec::new(),
        users: Vec::new(),
        anonymous: None,
        oidc: None,
        hooks: Default::default(),
        telemetry: Default::default(),
        secret_keys: Vec::new(),
        redis: None,
        warnings: Vec::new(),
        files: Vec::new(),
        public_files: Vec::new(),
        unused_files: Vec::new(),
        revoking_files: Vec::new(),
        inputs: Default::default(),
    }
}

pub fn built_in() -> Result<Config> {
    let program = env::current_exe().map_err(|error| {
        Place::file(Path::new("built-in config"))
            .error(format!("cannot find this program: {error}"))
    })?;
    let command = Command::new(&program.to_string_lossy(), ["sample-server"]);
    Ok(Config { servers: vec![ServerSpec::new("sample", Transport::Stdio(command))], ..defaults() })
}

/// Hands `read` the file's top level, with the variables of its `envFile` in scope.
pub fn open<T>(
    path: &Path,
    journal: &Rc<Journal>,
    read: impl FnOnce(&Section) -> Result<T>,
) -> Result<T> {
    parse(&journal.read(path, &Place::file(path))?, path, journal, read)
}

pub fn parse<T>(
    text: &str,
    path: &Path,
    journal: &Rc<Journal>,
    read: impl FnOnce(&Section) -> Result<T>,
) -> Result<T> {
    let tree = Node::parse(text, path)?;
    let scope = Scope::new(path, journal);
    let table = clients::root_table(Field::root(&tree, &scope), KEYS)?;
    let consequence = "the gateway goes on without its variables";
    let variables = journal
        .read_env_file(|| table.get_or_fall_back("envFile", Field::env_file, consequence, None));
    let variables = journal.excuse_file(variables)?.flatten().unwrap_or_default();
    read(&table.within(&scope.with(&variables)))
}

/// Returns where the gateway of the built-in config is.
pub fn default_site() -> Site {
    let Config { listen, data_dir, .. } = defaults();
    Site { listen, admin_listen: None, tls: None, data_dir, public_url: Ok(None) }
}

/// Reads the settings that say where the gateway is.
pub fn site(table: &Section, journal: &Journal, running: &Config) -> Result<Site> {
    let mut site = default_site();
    table.set_or_keep("listen", &mut site.listen, listen, &running.listen)?;
    let admin = |field| admin_listen(field, site.listen);
    site.admin_listen = table.get_or_keep("adminListen", admin, running.admin_listen)?;
    let identity = table.get_or_keep("tls", tls::read, running.tls.clone());
    site.tls = journal.excuse_file(identity)?.flatten();
    table.set_or_keep("dataDir", &mut site.data_dir, Field::path, &running.data_dir)?;
    site.public_url = table.get_or_keep("publicUrl", Field::url, running.public_url.clone());
    Ok(site)
}

/// Reads a whole config. Only a partial reload takes anything from `running`, the config in force.
pub fn read(table: &Section, journal: &Journal, running: &Config) -> Result<Config> {
    let Site { listen, admin_listen, tls, data_dir, public_url } = site(table, journal, running)?;
    let public_url = journal.excuse(public_url)?.flatten();
    let mut config = Config { listen, admin_listen, tls, data_dir, public_url, ..defaults() };
    let allowed = |field: Field| {
        let read =
            |it| journal.fall_back(origin(it).map(Some), "that origin is refused", |_| Ok(None));
        Ok(field.list(read)?.into_iter().flatten().collect())
    };
    config.allowed_origins = table.get_or_excuse("allowedOrigins", allowed)?.unwrap_or_default();
    read_bounds(table, journal, running, &mut config)?;

    let extra_roots = table.get_or_keep("caFile", roots, running.telemetry.extra_roots.clone());
    let extra_roots = journal.excuse_file(extra_roots)?.flatten();
    let mut servers = Servers::new(config.timeouts, config.sizes, extra_roots.clone());
    servers.read(table, Origin::MainFile)?;
    for field in table.field("include").into_iter().flat_map(Field::one_or_more) {
        let included = include(field, &mut servers);
        journal.excuse_file(journal.fall_back(included, "its servers are left out", |_| Ok(())))?;
    }
    config.servers = servers.take_sorted();
    config.server_names = servers.names();
    config.unused_files = std::mem::take(&mut servers.unused_files);

    let roots = extra_roots.as_ref();
    config.llm = journal.excuse(llm::read(table, roots, &running.llm))?.unwrap_or_default();
    if journal.excuse(access::read(table, journal, &mut config))?.is_some() {
        servers.check_slots(&config, journal);
    }
    let sign_in = |field: Field| oidc::read(field, &config, roots);
    let sign_in = table.get_or_fall_back("oidc", sign_in, "no token is accepted", None);
    config.oidc = journal.excuse(sign_in)?.flatten();
    let hooks = |field: Field| hooks::read(field, &config.server_names, roots);
    config.hooks = table.get_or_excuse("hooks", hooks)?.unwrap_or_default();
    let settings = |field: Field| telemetry::read(field, &running.telemetry);
    config.telemetry = table.get_or_excuse("telemetry", settings)?.unwrap_or_default();
    // Without its keys a node could open none of what it has sealed.
    let keys =
        table.get_or_keep("secretKey", cluster::secret_keys, Some(running.secret_keys.clone()));
    config.secret_keys = journal.excuse(keys)?.flatten().unwrap_or_default();
    let has_secret = !config.secret_keys.is_empty() || journal.is_lenient();
    let redis = |field: Field| cluster::redis(field, has_secret, roots);
    config.redis =
        journal.excuse(table.get_or_keep("redis", redis, running.redis.clone()))?.flatten();
    config.telemetry.extra_roots = extra_roots;
    config.override_listen(config.listen)?;
    Ok(config)
}

/// Reads the gateway's own limits on lengths, load, time and size into `config`.
fn read_bounds(
    table: &Section,
    journal: &Journal,
    running: &Config,
    config: &mut Config,
) -> Result<()> {
    let Config { max_name_length, capacity, client_timeout, timeouts, sizes, .. } = config;
    let length = |field: Field| field.at_least(16);
    table.set_or_keep("maxNameLength", max_name_length, length, &running.max_name_length)?;
    table.set_or_keep("capacity", capacity, capacity::read, &running.capacity)?;
    table.set_or_keep("clientTimeout", client_timeout, Field::timeout, &running.client_timeout)?;
    let outcome = servers::read_bounds(table, timeouts, sizes);
    journal.fall_back(outcome, "`timeouts` and `sizes` keep their running values", |_| {
        (*timeouts, *sizes) = (running.timeouts, running.sizes);
        Ok(())
    })
}

fn include(field: Field, servers: &mut Servers) -> Result<()> {
    let (path, text) = field.file()?;
    let tree = Node::parse(&text, &path)?;
    let scope = field.scope.for_include(&path);
    let table = clients::root_table(Field::root(&tree, &scope), KEYS)?;
    let mut settings = KEYS.iter().filter(|key| !servers::SECTIONS.contains(key));
    match settings.find_map(|key| table.field(key)) {
        Some(setting) => Err(setting.error("belongs in the main config; an include adds servers")),
        None => servers.read(&table, Origin::Include),
    }
}

fn listen(field: Field) -> Result<SocketAddr> {
    parse_listen(&field.word()?).map_err(|complaint| field.error(complaint))
}

fn admin_listen(field: Field, main: SocketAddr) -> Result<SocketAddr> {
    let admin = listen(field)?;
    let overlaps =
        admin.ip() == main.ip() || admin.ip().is_unspecified() || main.ip().is_unspecified();
    if overlaps && admin.port() == main.port() && admin.port() != 0 {
        return Err(field.error("needs another port than that of `listen`"));
    }
    Ok(admin)
}

fn origin(field: Field) -> Result<String> {
    let is_origin = |url: &Url| {
        url.host_str().is_some_and(|host| !host.contains('*'))
            && url.authority() == &url[Position::BeforeHost..Position::AfterPort]
            && matches!(&url[Position::BeforePath..], "" | "/")
    };
    let url = Url::parse(&field.word()?).ok().filter(is_origin).ok_or_else(|| {
        field.error("takes origins such as https://app.example.com, with no path and no `*`")
    })?;
    Ok(url[..Position::BeforePath].into())
}

pub fn roots(field: Field) -> Result<String> {
    let (path, pem) = field.file()?;
    field.scope.journal.note_certificates(&path, &pem);
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes());
    let usable = certificates.collect::<std::result::Result<Vec<_>, _>>().is_ok_and(|found| {
        let (added, _unusable) = RootCertStore::empty().add_parsable_certificates(found);
        added > 0
    });
    if !usable {
        return Err(
            field.error(format!("must hold a PEM certificate; {} does not", path.display()))
        );
    }
    Ok(pem)
}
