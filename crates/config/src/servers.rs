//! The entries of `mcpServers`, from the config and from the files that it includes.

use std::collections::HashMap;
use std::path::PathBuf;

use greenroom_protocol::settings::{EraChoice, Isolation, Sizes, Timeouts};
use greenroom_protocol::spec::{HttpFlavor, ServerSpec, Transport};
use serde_json::{Map, Value, json};

use super::error::{ConfigError, Place, Result, suggest};
use super::field::Field;
use super::journal::Journal;
use super::model::Config;
use super::table::{Keys, Section};
use super::{clients, curation, personal, secrets, transport};

const VS_CODE_SECTION: &str = "servers";
pub const SECTIONS: Keys = &["mcpServers", VS_CODE_SECTION];

const KEYS: Keys = &[
    "disabled",
    "type",
    "transport",
    "command",
    "args",
    "env",
    "envFile",
    "inheritEnv",
    "cwd",
    "sandbox",
    "url",
    "serverUrl",
    "tunnel",
    "headers",
    "forwardHeaders",
    "oauth",
    "protocol",
    "isolation",
    "clientCapabilities",
    "start",
    "singleton",
    "idleTimeout",
    "maxInstances",
    "maxInFlight",
    "restartMode",
    "refresh",
    "healthCheck",
    "timeouts",
    "sizes",
    "prefix",
    "federate",
    "approval",
    "tools",
    "denyTools",
    "overrides",
    "disabledTools",
    "readOnlyTools",
];

const PROTOCOLS: &[(&str, EraChoice)] =
    &[("auto", EraChoice::Auto), ("modern", EraChoice::Modern), ("legacy", EraChoice::Legacy)];
const ISOLATIONS: &[(&str, Isolation)] =
    &[("shared", Isolation::Shared), ("user", Isolation::User), ("session", Isolation::Session)];
const STARTS_LAZILY: &[(&str, bool)] = &[("background", false), ("lazy", true)];
const APPROVALS: &[(&str, bool)] = &[("none", false), ("required", true)];
const STOPS_FIRST: &[(&str, bool)] = &[("start-first", false), ("stop-first", true)];
const CAPABILITIES: Keys =
    &["elicitation", "sampling", "roots", "tasks", "experimental", "extensions"];

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    MainFile,
    Include,
}

impl Origin {
    /// An included file belongs to another program, which may have what the gateway lacks. That
    /// costs only the servers that need it. A lenient load treats every file so.
    fn contain(self, error: ConfigError, server: Field) -> Result<Transport> {
        let journal = &server.scope.journal;
        if self == Self::MainFile && journal.is_partial() {
            let consequence = format!("the server `{}` cannot start", server.key);
            return journal
                .fall_back(Err(error), consequence, |it| Ok(Transport::Invalid(it.to_string())));
        }
        if !error.is_unavailable() || (self == Self::MainFile && !journal.is_lenient()) {
            return Err(error);
        }
        if self == Self::Include {
            let warning = format!("{}, so the server `{}` cannot start", error.cause(), server.key);
            journal.warn(error.place(), warning);
        }
        Ok(Transport::Invalid(error.to_string()))
    }
}

pub struct Servers {
    timeouts: Timeouts,
    sizes: Sizes,
    extra_roots: Option<String>,
    specs: Vec<ServerSpec>,
    defined_at: HashMap<String, Place>,
    /// The files that disabled servers name.
    pub unused_files: Vec<PathBuf>,
}

impl Servers {
    /// Takes what every server inherits from the top level.
    pub fn new(timeouts: Timeouts, sizes: Sizes, extra_roots: Option<String>) -> Self {
        Self {
            timeouts,
            sizes,
            extra_roots,
            specs: Vec::new(),
            defined_at: HashMap::new(),
            unused_files: Vec::new(),
        }
    }

    pub fn read(&mut self, root: &Section, origin: Origin) -> Result<()> {
        for &section in SECTIONS {
            // It may be a file that is cut off here, which must not remove every server.
            if let Some(empty) = root.written(section).filter(|field| field.node.is_null()) {
                return Err(empty.error("has no value; write {} for no servers"));
            }
            for entry in root.get(section, Field::entries)?.unwrap_or_default() {
                self.claim_name(entry)?;
                let table = Section::tolerating(entry, KEYS, clients::is_server_key)?;
                // A disabled server is read only to find its files, so its variables need not be set.
                let consequence = format!("the server `{}` is disabled", entry.key);
                if table.get_or_fall_back("disabled", Field::flag, &consequence, Some(true))?
                    != Some(true)
                {
                    let mut spec = self.server(entry, &table, origin)?;
                    if section == VS_CODE_SECTION {
                        allow_sse_fallback(&mut spec.transport);
                    }
                    self.specs.push(spec);
                } else {
                    let mut scope = entry.scope.for_server();
                    scope.journal = Default::default();
                    drop(self.transport(Field { scope: &scope, ..entry }, &table.within(&scope)));
                    self.unused_files.extend(scope.journal.files());
                }
            }
        }
        Ok(())
    }

    pub fn names(&self) -> Vec<String> {
        self.defined_at.keys().cloned().collect()
    }

    pub fn take_sorted(&mut self) -> Vec<ServerSpec> {
        self.specs.sort_by(|a, b| a.name.cmp(&b.name));
        std::mem::take(&mut self.specs)
    }

    /// A slot whose user is not defined can never be filled. That is no error, since a reload that
    /// takes a user's access away must not be held up.
    pub fn check_slots(&self, config: &Config, journal: &Journal) {
        let users: Vec<_> = config.users.iter().map(|user| user.name.as_str()).collect();
        for spec in &config.servers {
            if let Some(slot) = spec.slot().filter(|slot| !users.contains(&slot.user.as_str())) {
                let (user, hint) = (&slot.user, suggest(&slot.user, &users));
                let complaint = format!("the tunnel's user `{user}` is not in `users`; {hint}");
                journal.warn(&self.defined_at[&spec.name], complaint);
            }
        }
    }

    fn claim_name(&mut self, entry: Field) -> Result<()> {
        if entry.key.trim().is_empty() {
            return Err(entry.place.error("a server needs a name"));
        }
        match self.defined_at.insert(entry.key.into(), entry.place.clone()) {
            Some(first) => Err(entry.error(format!("is a duplicate of the server at {first}"))),
            None => Ok(()),
        }
    }

    fn server(&self, entry: Field, table: &Section, origin: Origin) -> Result<ServerSpec> {
        let (transport, secrets, credentials) = match self.transport(entry, table) {
            Ok(found) => found,
            Err(error) => (origin.contain(error, entry)?, Vec::new(), Vec::new()),
        };
        let defaults = ServerSpec::new(entry.key, transport);
        let mut spec = ServerSpec {
            secrets,
            credentials,
            timeouts: self.timeouts,
            sizes: self.sizes,
            ..defaults
        };
        if let Err(error) = read_settings(table, &mut spec) {
            spec.transport = origin.contain(error, entry)?;
        }
        Ok(spec)
    }

    /// The transport, the secrets that went into it, and the credentials among them.
    fn transport(
        &self,
        entry: Field,
        table: &Section,
    ) -> Result<(Transport, Vec<String>, Vec<String>)> {
        let from_file = table.get("envFile", Field::env_file)?.unwrap_or_default();
        let scope = entry.scope.for_server().with(&from_file);
        let mut transport = transport::read(entry, &table.within(&scope), &from_file)?;
        if let Transport::Http(endpoint) = &mut transport {
            endpoint.extra_roots.clone_from(&self.extra_roots);
        }
        let secrets = secrets::for_log(&transport, &scope, &from_file);
        Ok((transport, secrets, secrets::substituted_credentials(&scope)))
    }
}

/// In VS Code, `type: http` also covers a server that speaks only HTTP+SSE.
fn allow_sse_fallback(transport: &mut Transport) {
    if let Transport::Http(endpoint) = transport {
        endpoint.flavor.take_if(|flavor| *flavor == HttpFlavor::Streamable);
    }
}

fn read_settings(table: &Section, spec: &mut ServerSpec) -> Result<()> {
    table.set("protocol", &mut spec.protocol, |field| field.choice(PROTOCOLS))?;
    table.set("isolation", &mut spec.isolation, |field| field.choice(ISOLATIONS))?;
    table.set("start", &mut spec.lazy, |field| field.choice(STARTS_LAZILY))?;
    table.set("singleton", &mut spec.singleton, Field::flag)?;
    table.set("restartMode", &mut spec.stop_first, |field| field.choice(STOPS_FIRST))?;
    table.set("idleTimeout", &mut spec.idle_timeout, Field::timeout)?;
    table.set("maxInstances", &mut spec.max_instances, |field| field.at_least(1))?;
    table.set("maxInFlight", &mut spec.max_in_flight, |field| field.at_least(1))?;
    table.set("refresh", &mut spec.refresh, Field::duration)?;
    table.set("healthCheck", &mut spec.health_check, Field::duration)?;
    table.set("prefix", &mut spec.prefix, |field| curation::prefix(field, &spec.name))?;
    table.set("federate", &mut spec.federate, Field::flag)?;
    table.set("approval", &mut spec.approval, |field| field.choice(APPROVALS))?;
    spec.curation = curation::read(table)?;
    spec.client_capabilities = table.get("clientCapabilities", capabilities)?;
    personal::read(table, spec)?;
    read_bounds(table, &mut spec.timeouts, &mut spec.sizes)
}

/// `timeouts` and `sizes`, which read the same at the top level and in a server.
pub fn read_bounds(parent: &Section, timeouts: &mut Timeouts, sizes: &mut Sizes) -> Result<()> {
    if let Some(field) = parent.field("timeouts") {
        let table = Section::new(field, &["start", "list", "call", "maxCall", "drain"])?;
        table.set("start", &mut timeouts.start, Field::timeout)?;
        table.set("list", &mut timeouts.list, Field::timeout)?;
        if let Some(call) = table.get("call", Field::timeout)? {
            timeouts.call = call;
            // An inherited total must not cut short the time that was asked for here.
            timeouts.max_call = timeouts.max_call.max(call);
        }
        table.set("maxCall", &mut timeouts.max_call, Field::timeout)?;
        table.set("drain", &mut timeouts.drain, Field::duration)?;
    }
    if let Some(field) = parent.field("sizes") {
        let table = Section::new(field, &["request", "list", "result"])?;
        table.set("request", &mut sizes.request, Field::size)?;
        table.set("list", &mut sizes.list, Field::size)?;
        table.set("result", &mut sizes.result, Field::size)?;
    }
    Ok(())
}

fn capabilities(field: Field) -> Result<Map<String, Value>> {
    let Ok(names) = field.items() else { return field.json_object() };
    let known: Vec<_> = CAPABILITIES.iter().map(|&name| (name, name)).collect();
    names.into_iter().map(|name| Ok((name.choice(&known)?.into(), json!({})))).collect()
}
