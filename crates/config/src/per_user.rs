//! Reads the settings by which each user reaches a server as themselves: `oauth`, or values of
//! their own.

use greenroom_protocol::settings::Isolation;
use greenroom_protocol::spec::{OAuth, OAuthMode, ServerSpec, Transport};
use greenroom_protocol::user::user_fields;

use super::error::Result;
use super::field::Field;
use super::section::Section;

const MODES: &[(&str, OAuthMode)] = &[
    ("shared", OAuthMode::Shared),
    ("user", OAuthMode::User),
    ("clientCredentials", OAuthMode::ClientCredentials),
];

/// Reads a server's `oauth` and `{user...}` values into `spec`, and gives it the isolation that
/// they need.
pub fn read(server: &Section, spec: &mut ServerSpec) -> Result<()> {
    for key in ["headers", "env"] {
        for entry in server.get(key, Field::pairs)?.unwrap_or_default() {
            check_fields(entry, spec)?;
        }
    }
    if let Some(field) = server.field("oauth") {
        spec.oauth = oauth(field, spec)?;
        spec.secrets.extend(spec.oauth.iter().filter_map(|oauth| oauth.client_secret.clone()));
    }
    spec.personal = spec.user_fields().next().is_some()
        || spec.oauth.as_ref().is_some_and(|oauth| oauth.mode == OAuthMode::User);
    if spec.personal && spec.isolation == Isolation::Shared {
        if let Some(stated) = server.field("isolation") {
            return Err(
                stated.error("cannot be `shared`, since each user has credentials of their own")
            );
        }
        spec.isolation = Isolation::User;
    }
    Ok(())
}

fn check_fields(entry: Field, spec: &ServerSpec) -> Result<()> {
    for field in user_fields(entry.node.scalar().unwrap_or_default()) {
        if spec.slot().is_some() {
            return Err(entry.error("cannot have `{user...}` values, which no tunnel is given"));
        }
        if !matches!(field, "name" | "group")
            && field.strip_prefix("secrets.").is_none_or(str::is_empty)
        {
            return Err(entry.error("takes `{user.name}`, `{user.group}` or `{user.secrets.NAME}`"));
        }
    }
    Ok(())
}

fn oauth(field: Field, spec: &ServerSpec) -> Result<Option<OAuth>> {
    // Some MCP clients have a key of this name too, for a login of their own.
    if field.node.child("mode").is_none() {
        field.warn("ignoring `oauth`, which has no `mode`: shared, user or clientCredentials");
        return Ok(None);
    }
    if matches!(spec.transport, Transport::Stdio(_) | Transport::Tunnel(_)) {
        return Err(field.error("is for a server with a `url`"));
    }
    let section = Section::new(
        field,
        &[
            "mode",
            "clientId",
            "clientSecret",
            "privateKey",
            "clientMetadataUrl",
            "issuer",
            "scopes",
        ],
    )?;
    let mode = section.get("mode", |field| field.choice(MODES))?;
    let oauth = OAuth {
        mode: mode
            .ok_or_else(|| field.error("needs a `mode`: shared, user or clientCredentials"))?,
        client_id: section.get("clientId", Field::word)?,
        client_secret: section.get("clientSecret", Field::secret)?,
        private_key: section.get("privateKey", private_key)?,
        client_metadata_url: section.get("clientMetadataUrl", document_url)?,
        issuer: section.get("issuer", |field| field.url().and(field.word()))?,
        scopes: section.get("scopes", Field::words)?.unwrap_or_default(),
    };
    if oauth.client_id.is_none()
        && (oauth.client_secret.is_some() || oauth.mode == OAuthMode::ClientCredentials)
    {
        return Err(field.error("needs a `clientId`"));
    }
    if oauth.private_key.is_some()
        && (oauth.client_secret.is_some() || oauth.mode != OAuthMode::ClientCredentials)
    {
        return Err(field.error(
            "takes a `privateKey` only for `clientCredentials`, in place of a `clientSecret`",
        ));
    }
    Ok(Some(oauth))
}

fn private_key(field: Field) -> Result<String> {
    let pem = field.secret()?;
    let unfit =
        || field.error("takes an RSA key, or a P-256 key as PKCS #8, in PEM with no password");
    crate::SigningKey::read(&pem).map(|_| pem).ok_or_else(unfit)
}

fn document_url(field: Field) -> Result<String> {
    let url = field.url()?;
    if url.scheme() != "https" || url.path() == "/" {
        return Err(field.error("takes an HTTPS URL with a path"));
    }
    field.word()
}
