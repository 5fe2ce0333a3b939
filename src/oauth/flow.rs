//! A login, from the URL that the browser is sent to until it is undone.

use std::collections::{BTreeMap, HashMap};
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
use super::grant::{Grant, add_scopes};
use super::retention::end;
use super::slots::{self, Stored};
use super::upkeep::renew_everywhere;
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
    let old = grantee.grant(&gateway.keyring).await?.map(|it| it.grant);
    if let Some(old) = old.filter(|it| it.source.issuer == provider.issuer) {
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
    let keys = grantee.owner.as_ref().map(|id| gateway.keyring.owners.read().keys(id).to_vec());
    let conclude = async move || {
        let Pending { binding, source, redirect_uri, verifier, scopes, .. } = pending;
        let vault = &gateway.keyring.vault;
        let tokens = async { source.redeem(grantee.roots(), code?, verifier, &redirect_uri).await };
        let tokens = tokens.await;
        if let Err(error) = &tokens {
            source.client.forget_if_disowned(vault, error).await;
        }
        let (id, at, tokens) = (fastrand::u64(..), unix_millis(), Some(tokens?));
        let (asked, lacking, ended, failures) = (scopes, Vec::new(), false, 0);
        let grant =
            Grant { id, binding, by, at, source, tokens, asked, lacking, keys, ended, failures };
        grantee.save(&gateway.keyring, &grant).await?;
        renew_everywhere(gateway, grantee.seat()).await;
        Ok(())
    };
    gateway.keyring.run(conclude).await?
}

/// Ends the owner's logins to a server, suspended ones too. With `namesakes`, it also ends those
/// of earlier users of that name. Returns false if there was none.
pub async fn logout(
    gateway: &'static Gateway,
    grantee: &Grantee,
    namesakes: bool,
) -> Result<bool, OAuthError> {
    let (seat, keyring) = (grantee.seat(), &gateway.keyring);
    let work = async move || {
        end(gateway, seat.clone(), |grant| namesakes || keyring.is_owners(&seat, grant)).await
    };
    keyring.run(work).await?
}

/// Returns the id of each user who has a login to the server, even a suspended one.
pub async fn owners_of(gateway: &Gateway, server: &str) -> Result<Vec<Arc<str>>, OAuthError> {
    let all = slots::scan(&gateway.keyring.vault).await?.into_iter();
    Ok(all.filter(|it| it.seat.0 == server).filter_map(|it| it.seat.1).collect())
}

/// Returns the logins to a server that are not suspended.
pub async fn logins(
    gateway: &'static Gateway,
    spec: &Arc<ServerSpec>,
) -> Result<Vec<Login>, OAuthError> {
    let anyone = Grantee { spec: spec.clone(), owner: None };
    if anyone.needs_no_login() || spec.oauth.is_none() {
        return Ok(Vec::new());
    }
    let (keyring, live) = (&gateway.keyring, gateway.live.load_full());
    let is_usable = |Stored { seat: (server, owner), grant, .. }: &Stored| {
        *server == spec.name
            && !owner.as_deref().is_some_and(|id| live.access.has_removed(id))
            && Grantee { owner: owner.clone(), ..anyone.clone() }.may_use(keyring, grant)
    };
    let usable = slots::scan(&keyring.vault).await?.into_iter().filter(is_usable);
    let newest: BTreeMap<_, _> = usable.map(|it| (it.seat.1, it.grant)).collect();
    let login = |(owner, Grant { by, at, tokens, asked, .. })| {
        Some(Login { owner, by, at, scopes: tokens?.scopes.unwrap_or(asked) })
    };
    Ok(newest.into_iter().filter_map(login).collect())
}
