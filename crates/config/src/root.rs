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
use super::model::{Config, Site};
use super::scope::Scope;
use super::servers::{self, Origin, Servers};
use super::table::{Keys, Section};
use super::tree::Node;
use super::{access, capacity, clients, cluster, hooks, parse_listen, tls};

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

fn defaults() -> Config {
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
    journal.with_env_file(
        || table.get_file("envFile", Field::env_file),
        |variables| read(&table.within(&scope.with(&variables))),
    )
}

/// With no table, that of the built-in config.
pub fn site(table: Option<&Section>) -> Result<Site> {
    let Config { listen: address, data_dir, .. } = defaults();
    let mut site =
        Site { listen: address, admin_listen: None, tls: None, data_dir, public_url: Ok(None) };
    let Some(table) = table else { return Ok(site) };
    table.set("listen", &mut site.listen, listen)?;
    site.admin_listen = table.get("adminListen", |field| admin_listen(field, site.listen))?;
    site.tls = table.get_file("tls", tls::read)?;
    table.set("dataDir", &mut site.data_dir, Field::path)?;
    site.public_url = table.get("publicUrl", Field::url);
    Ok(site)
}

pub fn read(table: &Section, journal: &Journal) -> Result<Config> {
    let Site { listen, admin_listen, tls, data_dir, public_url } = site(Some(table))?;
    let public_url = journal.excuse(public_url)?.flatten();
    let mut config = Config { listen, admin_listen, tls, data_dir, public_url, ..defaults() };
    table.set("maxNameLength", &mut config.max_name_length, |field| field.at_least(16))?;
    config.allowed_origins =
        table.get_or_excuse("allowedOrigins", |field| field.list(origin))?.unwrap_or_default();
    table.set("capacity", &mut config.capacity, capacity::read)?;
    table.set("clientTimeout", &mut config.client_timeout, Field::timeout)?;
    servers::read_bounds(table, &mut config.timeouts, &mut config.sizes)?;

    let extra_roots = table.get_file("caFile", roots)?;
    let mut servers = Servers::new(config.timeouts, config.sizes, extra_roots.clone());
    servers.read(table, Origin::MainFile)?;
    for field in table.field("include").into_iter().flat_map(Field::one_or_more) {
        journal.excuse_file(include(field, &mut servers))?;
    }
    config.servers = servers.take_sorted();
    config.server_names = servers.names();
    config.unused_files = std::mem::take(&mut servers.unused_files);

    config.llm = journal.excuse(super::llm::read(table, extra_roots.as_ref()))?.unwrap_or_default();
    if journal.excuse(access::read(table, &mut config))?.is_some() {
        servers.check_slots(&config, journal);
    }
    config.oidc = table
        .get_or_excuse("oidc", |field| super::oidc::read(field, &config, extra_roots.as_ref()))?;
    let hooks = |field: Field| hooks::read(field, &config.server_names, extra_roots.as_ref());
    config.hooks = table.get_or_excuse("hooks", hooks)?.unwrap_or_default();
    config.telemetry =
        table.get_or_excuse("telemetry", super::telemetry::read)?.unwrap_or_default();
    config.secret_keys =
        table.get_or_excuse("secretKey", cluster::secret_keys)?.unwrap_or_default();
    let has_secret = !config.secret_keys.is_empty() || journal.is_lenient();
    config.redis = table
        .get_or_excuse("redis", |field| cluster::redis(field, has_secret, extra_roots.as_ref()))?;
    config.telemetry.extra_roots = extra_roots;
    config.override_listen(config.listen)?;
    Ok(config)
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
