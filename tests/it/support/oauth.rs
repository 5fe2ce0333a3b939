//! Provides an MCP server that wants OAuth tokens, and its provider, on two ports inside the test.
//!
//! The server's tool `whoami` gives the token's account, and `write` also needs the scope `write`.
//! The provider checks PKCE, the client and the resource, and takes each refresh token once.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::{Mutex, MutexGuard};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use url::Url;

use super::stub::Hit;
use super::{Request, Responder, Stub, With, tool};

/// The fields of a form or a query.
pub type Form = HashMap<String, String>;

#[derive(Clone)]
struct Consent {
    account: String,
    scope: String,
    client: String,
}

/// The settings that a test may change at any time, and what the provider has issued.
#[derive(Default)]
pub struct OAuthState {
    /// This is merged into the provider's metadata.
    pub provider_metadata: Value,
    /// This is merged into the server's metadata.
    pub resource_metadata: Value,
    /// This is merged into each answer with tokens, as in `{"expires_in": 1}`.
    pub token_answer: Value,
    /// The token endpoint answers with this status and `error`.
    pub token_fault: Option<(u16, &'static str)>,
    /// While this is set, the token endpoint does its work and holds back its answer.
    pub stalled: bool,
    /// The revocation endpoint answers 503.
    pub refuses_revocation: bool,
    /// The server takes a token for the handshake, and refuses it for a list.
    pub refuses_lists: bool,
    /// The server fails each list and call with an error that quotes the token.
    pub quotes_tokens: bool,
    /// Holds secrets by client id.
    pub clients: HashMap<String, Option<String>>,
    /// Holds every access and refresh token there has been.
    pub issued: Vec<String>,
    codes: HashMap<String, (Consent, Form)>,
    access: HashMap<String, Consent>,
    refresh: HashMap<String, Consent>,
    issuer: String,
    resource: String,
}

/// An MCP server that is protected by OAuth, and its provider.
pub struct Protected {
    pub provider: Stub,
    pub server: Stub,
    oauth_state: Arc<Mutex<OAuthState>>,
}

fn form(encoded: &[u8]) -> Form {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

fn random(kind: &str) -> String {
    format!("{kind}-{:016x}", fastrand::u64(..))
}

impl Protected {
    /// Starts both. The provider knows the client `gateway` with the secret `secret-of-gateway`, and
    /// registers others.
    pub fn start() -> Self {
        let oauth_state = Arc::new(Mutex::new(OAuthState::default()));
        let (one, other) = (oauth_state.clone(), oauth_state.clone());
        let provider = Stub::new(move |hit, out| provide(&one, hit, out));
        let server = Stub::new(move |hit, out| other.lock().serve(hit, out));
        *oauth_state.lock() = OAuthState {
            provider_metadata: json!({}),
            resource_metadata: json!({}),
            token_answer: json!({}),
            clients: [("gateway".into(), Some("secret-of-gateway".into()))].into(),
            issuer: provider.url(),
            resource: server.url() + "/mcp",
            ..OAuthState::default()
        };
        Self { provider, server, oauth_state }
    }

    /// Locks the state of the provider and the server.
    pub fn oauth_state(&self) -> MutexGuard<'_, OAuthState> {
        self.oauth_state.lock()
    }

    /// Returns the server's entry for `mcpServers`.
    pub fn entry(&self, mode: &str) -> Value {
        let mut oauth = json!({"mode": mode});
        if mode == "clientCredentials" {
            oauth = oauth.with(json!({"clientId": "gateway", "clientSecret": "secret-of-gateway"}));
        }
        json!({"url": self.oauth_state().resource, "oauth": oauth})
    }

    /// Consents at the provider's page as `account`. Returns where the browser is sent back to.
    #[track_caller]
    pub fn authorize(&self, page: &str, account: &str) -> String {
        let (origin, path) = page.split_at(self.provider.url().len());
        assert_eq!(origin, self.provider.url());
        let address = origin["http://".len()..].parse().unwrap();
        let reply = Request::new(address, "GET", path).header("x-account", account).send();
        reply.assert_status(302).header("location").unwrap().into()
    }

    /// Makes the server refuse all the access tokens issued so far.
    pub fn expire_tokens(&self) {
        self.oauth_state().access.clear();
    }

    /// Invalidates the tokens, as when users withdraw their consent.
    pub fn withdraw_consents(&self) {
        self.expire_tokens();
        self.oauth_state().refresh.clear();
    }

    /// Returns the accounts that have a token of either kind that still works.
    pub fn live_accounts(&self) -> Vec<String> {
        let oauth_state = self.oauth_state();
        let all = oauth_state.access.values().chain(oauth_state.refresh.values());
        Vec::from_iter(all.map(|it| it.account.clone()).collect::<std::collections::BTreeSet<_>>())
    }

    /// Returns what the provider was sent at a path such as `/token`, in the query or as a form.
    pub fn asked(&self, path: &str) -> Vec<Form> {
        let read = |hit: Hit| {
            let (at, query) = hit.path.split_once('?').unwrap_or((&hit.path, ""));
            (at == path).then(|| form(if hit.verb == "GET" { query.as_bytes() } else { &hit.body }))
        };
        self.provider.hits().into_iter().filter_map(read).collect()
    }

    /// Returns how often tokens were asked for with this `grant_type`.
    pub fn grants(&self, kind: &str) -> usize {
        self.asked("/token").iter().filter(|form| form["grant_type"] == kind).count()
    }
}

fn provide(shared: &Mutex<OAuthState>, hit: &Hit, out: &mut Responder) {
    let (path, query) = hit.path.split_once('?').unwrap_or((&hit.path, ""));
    let mut oauth_state = shared.lock();
    let (status, body) = match path {
        "/.well-known/oauth-authorization-server" => (200, oauth_state.metadata()),
        "/authorize" => {
            match oauth_state.consent(form(query.as_bytes()), hit.header("x-account")) {
                Some(back) => {
                    out.head(302, &[("location", back.as_str())]);
                    return out.end();
                }
                None => (400, json!({"error": "invalid_request"})),
            }
        }
        "/register" => {
            let id = random("client");
            oauth_state.clients.insert(id.clone(), None);
            (201, hit.json().with(json!({"client_id": id})))
        }
        "/token" => match oauth_state.token(hit) {
            Ok(tokens) => (200, tokens),
            Err((status, error)) => (status, json!({"error": error})),
        },
        "/revoke" if oauth_state.refuses_revocation => (503, json!({})),
        "/revoke" => {
            let token = &form(&hit.body)["token"];
            oauth_state.access.remove(token);
            oauth_state.refresh.remove(token);
            (200, json!({}))
        }
        _ => (404, json!({})),
    };
    drop(oauth_state);
    super::within(super::TIMEOUT, || path != "/token" || !shared.lock().stalled);
    out.json(status, &body);
}

impl OAuthState {
    fn metadata(&self) -> Value {
        let at = |path| format!("{}/{path}", self.issuer);
        json!({
            "issuer": self.issuer,
            "authorization_endpoint": at("authorize"),
            "token_endpoint": at("token"),
            "registration_endpoint": at("register"),
            "revocation_endpoint": at("revoke"),
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_basic"],
            "authorization_response_iss_parameter_supported": true,
        })
        .with(self.provider_metadata.clone())
    }

    fn consent(&mut self, asked: Form, account: Option<&str>) -> Option<Url> {
        let client = asked.get("client_id").filter(|id| self.clients.contains_key(*id))?.clone();
        let (code, scope) = (random("code"), asked.get("scope").cloned().unwrap_or_default());
        let answer = [("code", &code), ("state", asked.get("state")?), ("iss", &self.issuer)];
        let back = Url::parse_with_params(asked.get("redirect_uri")?, answer).ok()?;
        let consent = Consent { account: account.unwrap_or("somebody").into(), scope, client };
        self.codes.insert(code, (consent, asked));
        Some(back)
    }

    fn token(&mut self, hit: &Hit) -> Result<Value, (u16, &'static str)> {
        self.token_fault.map_or(Ok(()), Err)?;
        let sent = form(&hit.body);
        let field = |name: &str| sent.get(name).map_or("", String::as_str);
        let basic = hit.header("authorization").and_then(|it| it.strip_prefix("Basic "));
        let basic = basic.map(|it| String::from_utf8(BASE64_STANDARD.decode(it).unwrap()).unwrap());
        let (client, secret) = match basic.as_ref().and_then(|it| it.split_once(':')) {
            Some((id, secret)) => (id, Some(secret.to_owned())),
            None => (field("client_id"), sent.get("client_secret").cloned()),
        };
        if self.clients.get(client) != Some(&secret) {
            return Err((401, "invalid_client"));
        } else if field("resource") != self.resource {
            return Err((400, "invalid_target"));
        }
        let proof =
            BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, field("code_verifier").as_bytes()));
        let consent = match field("grant_type") {
            "authorization_code" => {
                self.codes.remove(field("code")).and_then(|(consent, asked)| {
                    (asked["code_challenge"] == proof
                        && asked["redirect_uri"] == field("redirect_uri"))
                    .then_some(consent)
                })
            }
            "refresh_token" => self.refresh.remove(field("refresh_token")),
            _ => Some(Consent {
                account: client.into(),
                scope: field("scope").into(),
                client: client.into(),
            }),
        };
        let consent = consent.filter(|it| it.client == client).ok_or((400, "invalid_grant"))?;
        let (access, refresh) = (random("access"), random("refresh"));
        let mut answer =
            json!({"access_token": access, "token_type": "Bearer", "expires_in": 3600});
        if field("grant_type") != "client_credentials" {
            answer["refresh_token"] = refresh.clone().into();
            self.refresh.insert(refresh.clone(), consent.clone());
        }
        self.access.insert(access.clone(), consent);
        self.issued.extend([access, refresh]);
        Ok(answer.with(self.token_answer.clone()))
    }

    fn serve(&self, hit: &Hit, out: &mut Responder) {
        if hit.path == "/metadata" {
            let metadata =
                json!({"resource": self.resource, "authorization_servers": [self.issuer]});
            return out.json(200, &metadata.with(self.resource_metadata.clone()));
        }
        let mut refuse = |status, params: &str| {
            let place = self.resource.replace("/mcp", "/metadata");
            let challenge = format!(r#"Bearer {params}, resource_metadata="{place}""#);
            out.head(status, &[("www-authenticate", &challenge)]);
            out.end();
        };
        let token = hit.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        let Some(consent) = token.and_then(|token| self.access.get(token)) else {
            return refuse(401, r#"scope="read""#);
        };
        if hit.verb != "POST" {
            return out.json(405, &json!({}));
        }
        let message = hit.json();
        let result = match (message["method"].as_str().unwrap(), message["params"]["name"].as_str())
        {
            _ if message["id"].is_null() => {
                out.head(202, &[]);
                return out.end();
            }
            ("initialize", _) => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "protected", "version": "1"},
            }),
            ("ping", _) => json!({}),
            ("tools/list", _) if self.refuses_lists => return refuse(401, r#"scope="read""#),
            ("tools/list" | "tools/call", _) if self.quotes_tokens => {
                let error =
                    json!({"code": 1, "message": format!("no list for {}", token.unwrap())});
                return out
                    .json(200, &json!({"jsonrpc": "2.0", "id": message["id"], "error": error}));
            }
            ("tools/list", _) => json!({"tools": [tool("whoami"), tool("write")]}),
            ("tools/call", Some("write")) if !consent.scope.split(' ').any(|it| it == "write") => {
                return refuse(403, r#"error="insufficient_scope", scope="write""#);
            }
            ("tools/call", _) => json!({"content": [{"type": "text", "text": consent.account}]}),
            _ => {
                let error = json!({"code": -32601, "message": "Method not found"});
                return out
                    .json(200, &json!({"jsonrpc": "2.0", "id": message["id"], "error": error}));
            }
        };
        out.json(200, &json!({"jsonrpc": "2.0", "id": message["id"], "result": result}));
    }
}
