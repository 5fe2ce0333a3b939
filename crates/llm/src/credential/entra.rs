//! Obtains a token from Microsoft Entra ID, by the client credentials grant.

use greenroom_config::EntraClient;
use greenroom_util::clock;
use reqsign_core::Context;
use serde_json::Value;
use url::form_urlencoded::Serializer;

use super::token::{CredentialError, Token, is_code};

/// A token is taken to last this many seconds if its reply does not say.
const DEFAULT_LIFETIME: u64 = 600;

/// Asks for a token.
pub async fn obtain(client: &EntraClient, context: &Context) -> Result<Token, CredentialError> {
    let EntraClient { tenant, id, secret, authority, scope } = client;
    let form = Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .extend_pairs([("client_id", id), ("client_secret", secret), ("scope", scope)])
        .finish();
    let url = format!("{}/{tenant}/oauth2/v2.0/token", authority.as_str().trim_end_matches('/'));
    let request = http::Request::post(url)
        .header(http::header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(form.into())
        .map_err(|_| CredentialError::refused("`entra.authority` is not a legal URL"))?;
    let asked_at = clock::now();
    let response = context.http_send(request).await;
    let response =
        response.map_err(|cause| CredentialError::unavailable(format!("Entra ID: {cause}")))?;
    let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let status = response.status().as_u16();
    let Some(text) = reply["access_token"].as_str().filter(|_| status == 200) else {
        let code = reply["error"].as_str().filter(|it| is_code(it)).map(|it| format!(", {it}"));
        let number = reply["error_codes"][0].as_u64().map(|it| format!(", AADSTS{it}"));
        let details: String = code.into_iter().chain(number).collect();
        return Err(CredentialError {
            message: format!("Entra ID gave no token (HTTP {status}{details})"),
            is_refusal: matches!(status, 400 | 401 | 403),
        });
    };
    let lifetime =
        reply["expires_in"].as_u64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
    Token::bearer(text, Some(asked_at.saturating_add(lifetime.unwrap_or(DEFAULT_LIFETIME))), None)
}
