//! The token and revocation endpoints of a provider.

use greenroom_actors::unix_millis;
use oauth2::basic::{BasicClient, BasicTokenResponse, BasicTokenType};
use oauth2::{
    AccessToken, AuthType, AuthorizationCode, ClientId, ClientSecret, ErrorResponse, HttpRequest,
    HttpResponse, PkceCodeVerifier, RefreshToken, RequestTokenError, RevocationUrl, Scope,
    StandardRevocableToken, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::OAuthError;
use super::assertion::{self, SigningKey};
use super::client::Client;
use super::discovery::Discovered;
use super::error::Code;
use super::web::{JSON, Site, Web};

const TOKENS: &str = "the provider's token endpoint";
const REVOCATION: &str = "the provider's revocation endpoint";
const EARLY_MS: u64 = 60_000;

/// All that it takes to get tokens from one provider. A grant keeps it, so that its refresh token
/// goes nowhere else, whatever the server says later.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub issuer: String,
    pub client: Client,
    site: Site,
    resource: String,
    token_endpoint: Url,
    revocation_endpoint: Option<Url>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// None if they are those that were asked for.
    pub scopes: Option<Vec<String>>,
    /// Milliseconds since 1970, as is `expires`.
    pub refresh_at: u64,
    pub expires: u64,
}

impl Source {
    pub fn new(found: Discovered, client: Client) -> Self {
        let Discovered { site, resource, provider, .. } = found;
        Self {
            issuer: provider.issuer,
            client,
            site,
            resource,
            token_endpoint: provider.token_endpoint,
            revocation_endpoint: provider.revocation_endpoint,
        }
    }

    fn library_client(&self) -> BasicClient {
        let Client { id, secret, secret_in_body, .. } = self.client.clone();
        let auth = if secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth };
        let client = BasicClient::new(ClientId::new(id)).set_auth_type(auth);
        match secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret)),
            None => client,
        }
    }

    fn token_url(&self) -> TokenUrl {
        TokenUrl::from_url(self.token_endpoint.clone())
    }

    pub async fn redeem(
        &self,
        roots: Option<&str>,
        code: String,
        verifier: String,
        redirect_uri: &str,
    ) -> Result<Tokens, OAuthError> {
        let client = self.library_client().set_token_uri(self.token_url());
        let request = client
            .exchange_code(AuthorizationCode::new(code))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier))
            .add_extra_param("redirect_uri", redirect_uri)
            .add_extra_param("resource", &self.resource);
        let send = |request| self.send(roots, TOKENS, &self.token_endpoint, request);
        Tokens::read(unix_millis(), request.request_async(&send).await)
    }

    pub async fn refresh(&self, roots: Option<&str>, token: &str) -> Result<Tokens, OAuthError> {
        let client = self.library_client().set_token_uri(self.token_url());
        let token = RefreshToken::new(token.into());
        let request =
            client.exchange_refresh_token(&token).add_extra_param("resource", &self.resource);
        let send = |request| self.send(roots, TOKENS, &self.token_endpoint, request);
        Tokens::read(unix_millis(), request.request_async(&send).await)
    }

    pub async fn for_client(
        &self,
        roots: Option<&str>,
        scopes: &[String],
        private_key: Option<&str>,
    ) -> Result<Tokens, OAuthError> {
        let client = self.library_client().set_token_uri(self.token_url());
        let mut request = client
            .exchange_client_credentials()
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .add_extra_param("resource", &self.resource);
        if let Some(pem) = private_key {
            let signed =
                SigningKey::read(pem).and_then(|key| key.assertion(&self.client.id, &self.issuer));
            let signed = signed.ok_or(OAuthError::Unfit("the `privateKey` cannot sign"))?;
            request = request
                .add_extra_param("client_assertion_type", assertion::TYPE)
                .add_extra_param("client_assertion", signed);
        }
        let send = |request| self.send(roots, TOKENS, &self.token_endpoint, request);
        Tokens::read(unix_millis(), request.request_async(&send).await)
    }

    /// RFC 7009. Not every provider ends an access token with its refresh token, so both are sent.
    pub async fn revoke(&self, roots: Option<&str>, tokens: &Tokens) -> Result<(), OAuthError> {
        let Some(url) = &self.revocation_endpoint else { return Ok(()) };
        // The library takes no `http` URL even on loopback. `send` judges the real one, and uses it.
        let mut nominal = url.clone();
        let _ = nominal.set_scheme("https");
        let client = self.library_client().set_revocation_url(RevocationUrl::from_url(nominal));
        let send = |request| self.send(roots, REVOCATION, url, request);
        let revoke = async |token: StandardRevocableToken| {
            let request =
                client.revoke_token(token).map_err(|_| OAuthError::Insecure(REVOCATION))?;
            request.request_async(&send).await.map_err(|error| failure(REVOCATION, error))
        };
        let access = AccessToken::new(tokens.access.clone()).into();
        let Some(refresh) = tokens.refresh.clone() else { return revoke(access).await };
        let revoked = revoke(RefreshToken::new(refresh).into()).await;
        // A provider need not be able to revoke this kind.
        let _ = revoke(access).await;
        revoked
    }

    async fn send(
        &self,
        roots: Option<&str>,
        what: &'static str,
        url: &Url,
        request: HttpRequest,
    ) -> Result<HttpResponse, OAuthError> {
        let (head, body) = request.into_parts();
        let headers = head.headers.iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let web = Web { site: &self.site, roots };
        let answer = web.post(what, url, &headers.collect::<Vec<_>>(), body).await?;
        // Some providers refuse with a 200.
        match (answer.status, Code::within(&answer.body)) {
            (_, Some(code)) => Err(OAuthError::Refused(what, code)),
            (200..300, None) => {
                let response = oauth2::http::Response::builder().header("content-type", JSON);
                response.body(answer.body.into()).map_err(|_| OAuthError::Garbled(what))
            }
            (status, None) => Err(OAuthError::Status(what, status)),
        }
    }
}

/// The library's own errors may quote the body, and so a token.
fn failure<T: ErrorResponse>(
    what: &'static str,
    error: RequestTokenError<OAuthError, T>,
) -> OAuthError {
    if let RequestTokenError::Request(error) = error { error } else { OAuthError::Garbled(what) }
}

impl Tokens {
    fn read<T: ErrorResponse>(
        asked_at: u64,
        answer: Result<BasicTokenResponse, RequestTokenError<OAuthError, T>>,
    ) -> Result<Self, OAuthError> {
        let answer = answer.map_err(|error| failure(TOKENS, error))?;
        let access = answer.access_token().secret().clone();
        let is_legal = !access.is_empty() && access.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_legal || *answer.token_type() != BasicTokenType::Bearer {
            return Err(OAuthError::Unfit("the provider gave no bearer token"));
        }
        // Some providers write 0 for a token that never expires.
        let life = answer.expires_in().filter(|life| !life.is_zero());
        let life = life.map_or(u64::MAX, |life| life.as_secs().saturating_mul(1000));
        let expires = asked_at.saturating_add(life);
        Ok(Self {
            access,
            refresh: answer
                .refresh_token()
                .map(|it| it.secret().clone())
                .filter(|it| !it.is_empty()),
            scopes: answer.scopes().map(|all| all.iter().map(|it| it.as_str().into()).collect()),
            refresh_at: expires - EARLY_MS.min(life / 5),
            expires,
        })
    }
}
