//! The config as the gateway uses it, with every default filled in and every secret masked.

use std::collections::BTreeMap;
use std::time::Duration;

use greenroom_protocol::redact::MASK;
use greenroom_protocol::settings::{Sizes, Timeouts};
use greenroom_protocol::spec::{HttpFlavor, ServerSpec, Transport};
use serde_json::{Map, Value, json};
use url::{Position, Url};

use super::llm::ProviderSpec;
use super::model::{Config, Group, Limits};
use super::pattern::Pattern;
use super::{secrets, shown};

impl Config {
    pub fn effective(&self) -> Value {
        let servers: Map<_, _> =
            self.servers.iter().map(|spec| (spec.name.clone(), server(spec))).collect();
        let groups = self.groups.iter().map(|it| (it.name.clone(), group(it)));
        let users = self.users.iter().map(|user| {
            json!({"name": user.name, "group": user.group, "admin": user.admin, "apiKey": MASK, "limits": user.limits})
        });
        let telemetry = &self.telemetry;
        json!({
            "listen": self.listen,
            "adminListen": self.admin_listen,
            "tls": self.tls.is_some(),
            "dataDir": self.data_dir.to_string_lossy(),
            "publicUrl": self.public_url.as_ref().map(public_url),
            "allowedOrigins": self.allowed_origins,
            "timeouts": timeouts(&self.timeouts),
            "sizes": sizes(&self.sizes),
            "capacity": self.capacity,
            "clientTimeout": duration(self.client_timeout),
            "maxNameLength": self.max_name_length,
            "mcpServers": servers,
            "providers": self.llm.providers.iter().map(|spec| (spec.name.clone(), provider(spec))).collect::<Map<_, _>>(),
            "modelAliases": self.llm.aliases,
            "pricing": self.llm.pricing.iter().map(|(models, price)| (models.text().into(), json!(price))).collect::<Map<_, _>>(),
            "retry": {"attempts": self.llm.retries, "backoff": duration(self.llm.backoff)},
            "groups": groups.collect::<Map<_, _>>(),
            "users": users.collect::<Vec<_>>(),
            "anonymous": self.anonymous.as_ref().map(|it| json!({"group": it.group, "allowRemote": it.allow_remote})),
            "oidc": self.oidc.as_ref().map(oidc),
            "hooks": self.hooks.iter().map(hook).collect::<Value>(),
            "secretKey": self.secret_keys.iter().map(|_| MASK).collect::<Vec<_>>(),
            "redis": self.redis.as_ref().map(|redis| json!({
                "url": redis.settings.address(),
                "sentinel": redis.settings.sentinels.as_ref().map(|it| json!({"master": it.master})),
                "prefix": redis.settings.prefix,
                "onOutage": format!("{:?}", redis.on_outage).to_lowercase(),
            })),
            "telemetry": {
                "otlpEndpoint": telemetry.traces_url.as_ref().map(|url| url.origin().ascii_serialization()),
                "otlpHeaders": names_only(&telemetry.otlp_headers),
                "auditLog": telemetry.audit_log.as_ref().map(|path| path.to_string_lossy()),
                "auditArguments": telemetry.audit_arguments,
                "metricsKey": telemetry.metrics_key.map(|_| MASK),
            },
        })
    }
}

fn server(spec: &ServerSpec) -> Value {
    let mask = |text: &str| {
        let known = spec.secrets.iter().filter(|secret| secret.len() >= secrets::SHORTEST);
        known.fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    };
    let word = |choice: &dyn std::fmt::Debug| format!("{choice:?}").to_lowercase();
    let transport = match &spec.transport {
        Transport::Stdio(command) => json!({
            "type": "stdio",
            "command": mask(&command.shown_program(std::path::Path::is_file)),
            "args": shown::command_line(&command.program, &command.args).args.iter().map(|arg| mask(arg)).collect::<Vec<_>>(),
            "env": names_only(&command.env),
            "inheritEnv": command.inherit_env,
            "sandbox": command.sandbox.as_ref().map_or(false.into(), |policy| json!({
                "read": policy.paths.as_ref().map(|it| &it.read),
                "write": policy.paths.as_ref().map(|it| &it.write),
                "network": policy.network,
            })),
            "cwd": mask(&command.cwd.to_string_lossy()),
        }),
        Transport::Http(endpoint) => json!({
            "type": endpoint.flavor.map(|flavor| if flavor == HttpFlavor::Sse { "sse" } else { "http" }),
            "url": mask(&shown::url(&endpoint.url)),
            "headers": names_only(&endpoint.headers),
            "forwardHeaders": endpoint.forward_headers,
        }),
        Transport::Tunnel(slot) => json!({
            "tunnel": {"user": slot.user},
            "headers": names_only(&slot.headers),
            "forwardHeaders": slot.forward_headers,
        }),
        Transport::Invalid(reason) => json!({"error": mask(reason)}),
    };
    let curation = &spec.curation;
    let globs = |all: &[Pattern]| all.iter().map(|it| json!(it.text())).collect::<Value>();
    let overrides = curation.overrides.iter().map(|(tool, it)| {
        let fixed: Map<_, _> =
            it.arguments.iter().map(|(name, _)| (name.to_string(), json!(MASK))).collect();
        let described = json!({
            "name": it.name,
            "description": it.description,
            "annotations": it.annotations,
            "arguments": fixed,
        });
        (tool.clone(), described)
    });
    let settings = json!({
        "protocol": word(&spec.protocol),
        "isolation": word(&spec.isolation),
        "clientCapabilities": without_text(json!(spec.client_capabilities)),
        "start": if spec.lazy { "lazy" } else { "background" },
        "singleton": spec.singleton,
        "oauth": spec.oauth.as_ref().map(|it| json!({
            "mode": it.mode,
            "clientId": it.client_id,
            "clientSecret": it.client_secret.as_ref().map(|_| MASK),
            "privateKey": it.private_key.as_ref().map(|_| MASK),
            "clientMetadataUrl": it.client_metadata_url,
            "issuer": it.issuer,
            "scopes": it.scopes,
        })),
        "idleTimeout": duration(spec.idle_timeout),
        "maxInstances": spec.max_instances,
        "maxInFlight": spec.max_in_flight,
        "restartMode": if spec.stop_first { "stop-first" } else { "start-first" },
        "refresh": duration(spec.refresh),
        "healthCheck": duration(spec.health_check),
        "timeouts": timeouts(&spec.timeouts),
        "sizes": sizes(&spec.sizes),
        "prefix": match &spec.prefix {
            Some(prefix) if *prefix != spec.name => json!(prefix),
            usual => json!(usual.is_some()),
        },
        "federate": spec.federate,
        "approval": if spec.approval { "required" } else { "none" },
        "tools": curation.tools.as_deref().map(globs),
        "denyTools": globs(&curation.denied),
        "disabledTools": curation.disabled,
        "readOnlyTools": curation.read_only,
        "overrides": overrides.collect::<Map<_, _>>(),
    });
    Value::Object(
        [transport, settings].iter().filter_map(Value::as_object).flat_map(Map::clone).collect(),
    )
}

/// Of its rules, only those that are set.
fn group(Group { rules, limits, user_limits, .. }: &Group) -> Value {
    let mut all: Value = rules.written.iter().map(|(key, list)| (*key, json!(list))).collect();
    let flags = [
        ("fileTransfer", rules.file_transfer),
        ("readOnly", rules.read_only),
        ("toolSearch", rules.tool_search),
    ];
    for (key, _) in flags.into_iter().filter(|(_, on)| *on) {
        all[key] = json!(true);
    }
    for (_, limit) in &rules.tool_limits {
        let window = format!("requestsPer{:?}", limit.window);
        all["toolLimits"][&*limit.tools][window] = json!(limit.most);
    }
    if rules.tool_search
        && let Some(model) = &rules.search_model
    {
        all["toolSearchModel"] = json!(model);
    }
    if *user_limits != Limits::default() {
        all["userLimits"] = json!(user_limits);
    }
    all["limits"] = json!(limits);
    all
}

/// The path of a webhook is often its secret.
fn hook(hook: &super::Hook) -> Value {
    json!({
        "url": hook.url.origin().ascii_serialization(),
        "headers": names_only(&hook.headers),
        "tools": hook.tools.written,
        "phase": hook.phase,
        "timeout": duration(hook.timeout),
        "onError": if hook.allows_on_error { "allow" } else { "deny" },
    })
}

fn oidc(oidc: &super::Oidc) -> Value {
    json!({
        "issuer": oidc.source.issuer,
        "audience": oidc.audiences,
        "groupClaim": oidc.group_claim,
        "subjectClaim": oidc.subject_claim,
        "adminGroups": oidc.admin_groups,
        "denySubjects": oidc.deny_subjects,
        "scopes": oidc.scopes,
        "algorithms": oidc.algorithms,
        "keyRefresh": duration(oidc.source.refresh),
    })
}

fn provider(spec: &ProviderSpec) -> Value {
    json!({
        "type": spec.type_name(),
        "baseUrl": spec.mask(&shown::url(&spec.base_url)),
        "headers": names_only(&spec.headers),
        "models": spec.models,
        "discovery": spec.discovery,
        "paths": spec.paths.iter().map(|glob| glob.text()).collect::<Vec<_>>(),
        "shared": spec.shared.iter().map(|glob| glob.text()).collect::<Vec<_>>(),
        "idleTimeout": duration(spec.idle_timeout),
    })
}

fn names_only(values: &BTreeMap<String, String>) -> BTreeMap<&str, &str> {
    values.keys().map(|name| (name.as_str(), MASK)).collect()
}

/// Masks every string in a value whose meaning only the server knows.
fn without_text(value: Value) -> Value {
    match value {
        Value::String(_) => MASK.into(),
        Value::Array(items) => items.into_iter().map(without_text).collect(),
        Value::Object(all) => all.into_iter().map(|(key, it)| (key, without_text(it))).collect(),
        other => other,
    }
}

/// Every client is told this path, so only the credentials and the query are left out.
fn public_url(url: &Url) -> String {
    let query = url.query().map(|_| format!("?{MASK}")).unwrap_or_default();
    format!("{}://{}{query}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

fn timeouts(Timeouts { start, list, call, max_call, drain }: &Timeouts) -> Value {
    let all =
        [("start", start), ("list", list), ("call", call), ("maxCall", max_call), ("drain", drain)];
    all.into_iter().map(|(key, value)| (key, duration(*value))).collect()
}

fn sizes(Sizes { request, list, result }: &Sizes) -> Value {
    json!({"request": request, "list": list, "result": result})
}
