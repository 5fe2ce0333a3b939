//! A login, from the URL that the browser is sent to until it is undone.

use std::collections::HashMap;
use std::sync::Arc;

use greenroom_actors::{ServerSpec, unix_millis};
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, Scope};
use serde::{Deserialize, Serialize};
use url::Url;

use super::client::{Client, redirect_uri};
use super::discovery::{discover, lists};
use super::error::Code;
use super::exchange::Source;
use super::grant::{Grant, add_scopes, seat_of};
use super::upkeep::{end, renew_everywhere};
use super::vault::GRANTS;
use super::web::Web;
use super::{Grantee, OAuthError};
use crate::gateway::Gateway;

const OFFLINE: &str = "offline_access";

/// A login that waits for the provider's answer. It holds secrets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    binding: String,
    source: Source,
    redirect_uri: String,
    verifier: String,
    scopes: Vec<String>,
    needs_iss: bool,
}

pub struct Login {
    pub owner: Option<Arc<str>>,
    pub by: Arc<str>,
    /// Milliseconds since 1970.
    pub at: u64,
    pub scopes: Vec<String>,
}

/// Returns where to send the browser.
pub async fn begin(
    gateway: &'static Gateway,
    grantee: &Grantee,
    base_url: &str,
    state: &str,
) -> Result<(Url, Pending), OAuthError> {
    if grantee.needs_no_login() {
        return Err(OAuthError::NoLogin);
    }
    let (vault, (endpoint, oauth)) = (&gateway.keyring.vault, grantee.settings()?);
    let found = discover(endpoint, oauth).await?;
    let (provider, web) = (&found.provider, Web { site: &found.site, roots: grantee.roots() });
    let page = provider.authorization_endpoint.clone();
    let page = page.ok_or(OAuthError::Unfit("the provider has no login page"))?;
    web.check("the provider's login page", &page)?;
    web.check("the provider's token endpoint", &provider.token_endpoint)?;
    if !lists(&provider.code_challenge_methods_supported, "S256") {
        return Err(OAuthError::Unfit("the provider does not support PKCE with S256"));
    }

    let mut scopes = Vec::new();
    add_scopes(&mut scopes, &found.scopes);
    if let Some(old) = grantee.grant(vault).await?.filter(|it| it.source.issuer == provider.issuer)
    {
        add_scopes(&mut scopes, old.asked.iter().chain(&old.lacking));
    }
    // By itself, it would take the place of the provider's default scopes.
    if !scopes.is_empty() && lists(&provider.scopes_supported, OFFLINE) {
        add_scopes(&mut scopes, &[OFFLINE.into()]);
    }
    let configured = Client::configured(vault, &endpoint.url, oauth, provider).await?;
    let client = match configured.or_else(|| Client::by_document(oauth, provider, base_url)) {
        Some(client) => client,
        None => Client::registered(vault, web, provider, base_url, &scopes).await?,
    };

    let (redirect_uri, (challenge, verifier)) =
        (redirect_uri(base_url), PkceCodeChallenge::new_random_sha256());
    let asker = BasicClient::new(ClientId::new(client.id.clone()));
    let asker = asker.set_auth_uri(AuthUrl::from_url(page));
    let mut request = asker
        .authorize_url(|| CsrfToken::new(state.into()))
        .set_pkce_challenge(challenge)
        .add_scopes(scopes.iter().cloned().map(Scope::new))
        .add_extra_param("redirect_uri", &redirect_uri)
        .add_extra_param("resource", &found.resource);
    // OpenID Connect ignores the scope without this.
    if scopes.iter().any(|scope| scope == OFFLINE) {
        request = request.add_extra_param("prompt", "consent");
    }
    let (url, _) = request.url();
    let pending = Pending {
        binding: grantee.binding(),
        needs_iss: provider.authorization_response_iss_parameter_supported == Some(true),
        source: Source::new(found, client),
        redirect_uri,
        verifier: verifier.into_secret(),
        scopes,
    };
    Ok((url, pending))
}

/// `answer` is the query of the callback, whose `state` the caller has checked.
pub async fn finish(
    gateway: &'static Gateway,
    grantee: &Grantee,
    by: &Arc<str>,
    pending: Pending,
    answer: &HashMap<String, String>,
) -> Result<(), OAuthError> {
    if pending.binding != grantee.binding() {
        return Err(OAuthError::Changed);
    }
    // RFC 9207: not even an error is believed before this.
    if answer.get("iss").map_or(pending.needs_iss, |issuer| *issuer != pending.source.issuer) {
        return Err(OAuthError::Unfit("the answer is not from the provider that was asked"));
    }
    let code = match (answer.get("error"), answer.get("code")) {
        (Some(error), _) => Err(OAuthError::Refused("the provider", Code::new(error))),
        (None, code) => code.cloned().ok_or(OAuthError::Garbled("the provider")),
    };
    let (grantee, by) = (grantee.clone(), by.clone());
    let conclude = async move || {
        let Pending { binding, source, redirect_uri, verifier, scopes, .. } = pending;
        let vault = &gateway.keyring.vault;
        let tokens = async { source.redeem(grantee.roots(), code?, verifier, &redirect_uri).await };
        let tokens = tokens.await;
        if let Err(error) = &tokens {
            source.client.forget_if_disowned(vault, error).await;
        }
        let (id, at, tokens) = (fastrand::u64(..), unix_millis(), Some(tokens?));
        let grant =
            Grant { id, binding, by, at, source, tokens, asked: scopes, lacking: Vec::new() };
        // An earlier login is not revoked: at many providers, that would end this one too.
        vault.put(GRANTS, &grantee.key(), &grant).await?;
        renew_everywhere(gateway, grantee.seat()).await;
        Ok(())
    };
    gateway.keyring.run(conclude).await?
}

/// False if there was no login.
pub async fn logout(gateway: &'static Gateway, grantee: &Grantee) -> Result<bool, OAuthError> {
    let seat = grantee.seat();
    gateway.keyring.run(move || end(gateway, seat, |_| true)).await?
}

pub async fn logins(
    gateway: &'static Gateway,
    spec: &Arc<ServerSpec>,
) -> Result<Vec<Login>, OAuthError> {
    let anyone = Grantee { spec: spec.clone(), owner: None };
    if anyone.needs_no_login() || spec.oauth.is_none() {
        return Ok(Vec::new());
    }
    let all = gateway.keyring.vault.scan::<Grant>(GRANTS).await?.into_iter();
    let login = |(key, grant): (String, Option<Grant>)| {
        let (_, owner) = seat_of(&key).filter(|(server, _)| *server == spec.name)?;
        let Grant { by, at, tokens, asked, .. } = grant.filter(|grant| anyone.accepts(grant))?;
        Some(Login { owner, by, at, scopes: tokens?.scopes.unwrap_or(asked) })
    };
    Ok(all.filter_map(login).collect())
}
