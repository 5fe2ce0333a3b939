//! Calls the token and revocation endpoints of a provider.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use greenroom_config::{ASSERTION_TYPE, SigningKey};
use greenroom_net::http::Origin;
use greenroom_util::clock::unix_millis;
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use crate::client::Client;
use crate::discovery::Discovered;
use crate::error::{ErrorCode, OAuthError};
use crate::http::{GuardedClient, JSON};

const TOKENS: &str = "the provider's token endpoint";
const REVOCATION: &str = "the provider's revocation endpoint";
const FORM: &str = "application/x-www-form-urlencoded";
/// A token is refreshed this long before it expires, or a fifth of its lifetime if that is less.
const REFRESH_MARGIN_MS: u64 = 60_000;

/// Everything that is needed to get tokens from one provider. A grant keeps it, so that its refresh
/// token goes nowhere else, whatever the server says later.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenIssuer {
    pub issuer: String,
    pub client: Client,
    #[serde(rename = "site")]
    origin: Origin,
    resource: String,
    token_endpoint: Url,
    revocation_endpoint: Option<Url>,
}

/// The tokens of one grant, as a provider last issued them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// The granted scopes, or None if they are those that were asked for.
    pub scopes: Option<Vec<String>>,
    /// The time from which they should be refreshed, in milliseconds since 1970.
    pub refresh_at: u64,
    /// The time at which the access token expires, in milliseconds since 1970.
    pub expires: u64,
}

impl TokenIssuer {
    /// Combines a discovered provider with the client that it knows the gateway by.
    pub fn new(found: Discovered, client: Client) -> Self {
        let Discovered { origin, resource, provider, .. } = found;
        Self {
            issuer: provider.issuer,
            client,
            origin,
            resource,
            token_endpoint: provider.token_endpoint,
            revocation_endpoint: provider.revocation_endpoint,
        }
    }

    /// Exchanges an authorization code for tokens.
    pub async fn redeem(
        &self,
        roots: Option<&str>,
        code: &str,
        verifier: &str,
        redirect_uri: &str,
    ) -> Result<Tokens, OAuthError> {
        let grant =
            [("grant_type", "authorization_code"), ("code", code), ("code_verifier", verifier)];
        let extra = [("redirect_uri", redirect_uri), ("resource", &self.resource)];
        self.request_tokens(roots, Form::new(&self.client, &grant, &extra)).await
    }

    /// Exchanges a refresh token for new tokens.
    pub async fn refresh(&self, roots: Option<&str>, token: &str) -> Result<Tokens, OAuthError> {
        let grant = [("grant_type", "refresh_token"), ("refresh_token", token)];
        let form = Form::new(&self.client, &grant, &[("resource", &self.resource)]);
        self.request_tokens(roots, form).await
    }

    /// Asks for tokens in the client's own name, with a signed assertion if there is a private key.
    pub async fn client_credentials(
        &self,
        roots: Option<&str>,
        scopes: &[String],
        private_key: Option<&str>,
    ) -> Result<Tokens, OAuthError> {
        let sign = |pem| {
            let signed =
                SigningKey::read(pem).and_then(|key| key.assertion(&self.client.id, &self.issuer));
            signed.ok_or(OAuthError::Unusable("the `privateKey` cannot sign"))
        };
        let (assertion, scope) = (private_key.map(sign).transpose()?, scopes.join(" "));
        let mut grant = vec![("grant_type", "client_credentials")];
        if !scopes.is_empty() {
            grant.push(("scope", &scope));
        }
        let mut extra = vec![("resource", self.resource.as_str())];
        if let Some(assertion) = &assertion {
            extra.extend([
                ("client_assertion_type", ASSERTION_TYPE),
                ("client_assertion", assertion),
            ]);
        }
        self.request_tokens(roots, Form::new(&self.client, &grant, &extra)).await
    }

    /// Revokes the tokens (RFC 7009). Not every provider ends an access token with its refresh
    /// token, so both are sent.
    pub async fn revoke(&self, roots: Option<&str>, tokens: &Tokens) -> Result<(), OAuthError> {
        let Some(url) = &self.revocation_endpoint else { return Ok(()) };
        let revoke = async |token: &str, kind: &str| {
            let form = Form::new(&self.client, &[("token", token), ("token_type_hint", kind)], &[]);
            self.post(roots, REVOCATION, url, form).await.map(drop)
        };
        let Some(refresh) = &tokens.refresh else {
            return revoke(&tokens.access, "access_token").await;
        };
        let revoked = revoke(refresh, "refresh_token").await;
        // A provider need not be able to revoke this kind.
        let _ = revoke(&tokens.access, "access_token").await;
        revoked
    }

    async fn request_tokens(&self, roots: Option<&str>, form: Form) -> Result<Tokens, OAuthError> {
        let asked_at = unix_millis();
        Tokens::read(asked_at, &self.post(roots, TOKENS, &self.token_endpoint, form).await?)
    }

    /// Posts a form, and returns the body of a successful reply.
    async fn post(
        &self,
        roots: Option<&str>,
        what: &'static str,
        url: &Url,
        form: Form,
    ) -> Result<Bytes, OAuthError> {
        let mut headers = vec![("accept", JSON), ("content-type", FORM)];
        headers.extend(form.authorization.as_deref().map(|value| ("authorization", value)));
        let http = GuardedClient { origin: &self.origin, roots };
        let reply = http.post(what, url, &headers, form.body.into()).await?;
        // Some providers refuse with a 200.
        match (reply.status, ErrorCode::in_body(&reply.body)) {
            (_, Some(code)) => Err(OAuthError::Refused(what, code)),
            (200..300, None) => Ok(reply.body),
            (status, None) => Err(OAuthError::Status(what, status)),
        }
    }
}

/// A request to a token or revocation endpoint, with the client's authentication (RFC 6749, 2.3.1).
struct Form {
    authorization: Option<String>,
    body: String,
}

impl Form {
    /// Encodes `first`, the client's credentials unless they go in the header, and then `last`.
    fn new(client: &Client, first: &[(&str, &str)], last: &[(&str, &str)]) -> Self {
        let escape =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let authorization =
            client.secret.as_ref().filter(|_| !client.secret_in_body).map(|secret| {
                format!(
                    "Basic {}",
                    STANDARD.encode(format!("{}:{}", escape(&client.id), escape(secret)))
                )
            });
        let mut body = form_urlencoded::Serializer::new(String::new());
        body.extend_pairs(first);
        if authorization.is_none() {
            body.append_pair("client_id", &client.id);
            body.extend_pairs(client.secret.iter().map(|secret| ("client_secret", secret)));
        }
        Self { authorization, body: body.extend_pairs(last).finish() }
    }
}

/// A successful reply of a token endpoint (RFC 6749, 5.1).
#[derive(Deserialize)]
struct TokenResponse {
    access_token: String,
    token_type: String,
    expires_in: Option<u64>,
    refresh_token: Option<String>,
    scope: Option<String>,
}

impl Tokens {
    fn read(asked_at: u64, body: &[u8]) -> Result<Self, OAuthError> {
        // The parser's own error may quote the body, and so a token.
        let TokenResponse { access_token, token_type, expires_in, refresh_token, scope } =
            serde_json::from_slice(body).map_err(|_| OAuthError::Unreadable(TOKENS))?;
        let is_legal =
            !access_token.is_empty() && access_token.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_legal || !token_type.eq_ignore_ascii_case("bearer") {
            return Err(OAuthError::Unusable("the provider gave no bearer token"));
        }
        // Some providers write 0 for a token that never expires.
        let lifetime = expires_in.filter(|seconds| *seconds > 0);
        let lifetime = lifetime.map_or(u64::MAX, |seconds| seconds.saturating_mul(1000));
        let expires = asked_at.saturating_add(lifetime);
        Ok(Self {
            access: access_token,
            refresh: refresh_token.filter(|it| !it.is_empty()),
            scopes: scope.map(|all| all.split(' ').map(Into::into).collect()),
            refresh_at: expires - REFRESH_MARGIN_MS.min(lifetime / 5),
            expires,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_authenticates_in_the_header_or_in_the_body_but_never_in_both() {
        let encode = |secret: Option<&str>, secret_in_body| {
            let secret = secret.map(Into::into);
            let client = Client { id: "a:b".into(), secret, secret_in_body, registration: None };
            let form = Form::new(&client, &[("token", "t&")], &[("resource", "r")]);
            (form.authorization, form.body)
        };
        let basic = format!("Basic {}", STANDARD.encode("a%3Ab:c+%2B"));
        assert_eq!(encode(Some("c +"), false), (Some(basic), "token=t%26&resource=r".into()));
        let posted = "token=t%26&client_id=a%3Ab&client_secret=c+%2B&resource=r";
        assert_eq!(encode(Some("c +"), true), (None, posted.into()));
        assert_eq!(encode(None, false), (None, "token=t%26&client_id=a%3Ab&resource=r".into()));
    }

    #[test]
    fn only_a_bearer_token_that_fits_in_a_header_is_accepted() {
        let read = |body: &str| Tokens::read(1000, body.as_bytes());
        let tokens = read(r#"{"access_token":"a","token_type":"BEARER","expires_in":10,"scope":"x y","id_token":1}"#).unwrap();
        assert_eq!((tokens.refresh_at, tokens.expires), (9000, 11_000));
        assert_eq!(tokens.scopes.unwrap(), ["x", "y"]);
        let tokens = read(r#"{"access_token":"a","token_type":"Bearer","expires_in":0,"refresh_token":"","scope":null}"#).unwrap();
        assert_eq!((tokens.expires, tokens.refresh, tokens.scopes), (u64::MAX, None, None));
        for body in [
            r#"{"access_token":"a","token_type":"mac"}"#,
            r#"{"access_token":"a b","token_type":"bearer"}"#,
            r#"{"access_token":"a"}"#,
            "",
        ] {
            assert!(read(body).is_err(), "{body}");
        }
    }
}
