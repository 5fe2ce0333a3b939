//! Provides an identity provider that only publishes keys and signs tokens.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use rcgen::KeyPair;

use crate::support::*;

/// Tokens for the gateway have this audience.
pub const AUDIENCE: &str = "https://gateway.example/mcp";

/// A mock identity provider.
pub struct Issuer {
    stub: Stub,
    pub state: Arc<Mutex<State>>,
}

/// The part of the provider that a test can change.
pub struct State {
    pub key: KeyPair,
    pub is_down: bool,
    pub metadata_path: &'static str,
    /// Replaces members of the metadata.
    pub metadata: Value,
}

/// Returns the Unix time in seconds.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Encodes bytes as base64url.
pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// Generates a signing key.
pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

/// Returns the id of a key.
pub fn kid(key: &KeyPair) -> String {
    encode(&key.public_key_raw()[1..9])
}

/// Returns a JWT with these claims.
pub fn sign(key: &KeyPair, kid: String, claims: &Value) -> String {
    let header = Header { kid: Some(kid), ..Header::new(Algorithm::ES256) };
    jsonwebtoken::encode(&header, claims, &EncodingKey::from_ec_der(key.serialized_der())).unwrap()
}

impl Issuer {
    /// Starts the provider.
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State {
            key: new_key(),
            is_down: false,
            metadata_path: "/realm/.well-known/openid-configuration",
            metadata: json!({}),
        }));
        let shared = state.clone();
        let stub = Stub::new(move |hit, reply| {
            let (state, origin) =
                (shared.lock(), format!("http://{}", hit.header("host").unwrap()));
            let (x, y) = state.key.public_key_raw()[1..].split_at(32);
            let key = json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "kid": kid(&state.key), "x": encode(x), "y": encode(y)});
            let metadata =
                json!({"issuer": format!("{origin}/realm"), "jwks_uri": format!("{origin}/keys")});
            match hit.path.as_str() {
                _ if state.is_down => reply.json(500, &json!({})),
                "/keys" => reply.json(200, &json!({"keys": [{"kty": "unheard-of"}, key]})),
                path if path == state.metadata_path => {
                    reply.json(200, &metadata.with(state.metadata.clone()))
                }
                _ => reply.json(404, &json!({})),
            }
        });
        Self { stub, state }
    }

    /// Returns the issuer's URL.
    pub fn url(&self) -> String {
        format!("{}/realm", self.stub.url())
    }

    /// Returns the claims of alice in `eng`, with `changes`. A null leaves the claim out.
    pub fn claims(&self, changes: Value) -> Value {
        let usual = json!({"iss": self.url(), "aud": AUDIENCE, "sub": "alice", "groups": ["eng"], "exp": now() + 3600});
        let mut claims = usual.with(changes);
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }

    /// Returns a signed token with alice's claims and `changes`.
    pub fn token(&self, changes: Value) -> String {
        let key = &self.state.lock().key;
        sign(key, kid(key), &self.claims(changes))
    }

    /// Replaces the signing key.
    pub fn replace_key(&self) {
        self.state.lock().key = new_key();
    }

    /// Returns how often the keys have been fetched.
    pub fn fetches(&self) -> usize {
        self.stub.hits().iter().filter(|hit| hit.path == "/keys").count()
    }
}
