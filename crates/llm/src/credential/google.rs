//! Obtains a Google access token, from a credentials file or from the metadata server.

use std::io::ErrorKind;

use greenroom_config::GoogleCredentials;
use reqsign_core::{Context, Error, ProvideCredential};
use reqsign_google::{
    AuthorizedUserCredentialProvider, Credential, ServiceAccountTokenCredentialProvider,
    StaticCredentialProvider, VmMetadataCredentialProvider,
};
use serde::Deserialize;
use serde_json::Value;

use super::context::read_file;
use super::token::{CredentialError, Token};

const TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const FILE: &str = "Google's credentials file";
const NOT_FOUND: &str = "there are no application default credentials; set `credentialsFile`";

/// Asks for a token. `project` is the one whose models are called.
pub async fn obtain(
    source: &GoogleCredentials,
    project: &str,
    context: &Context,
) -> Result<Token, CredentialError> {
    let (file, metadata_host) = match source {
        GoogleCredentials::File(text) => return from_file(text, project, context).await,
        GoogleCredentials::Default { file, metadata_host } => (file, metadata_host),
    };
    if let Some(path) = file {
        match read_file(path.clone()).await {
            Ok(bytes) => {
                return from_file(&String::from_utf8_lossy(&bytes), project, context).await;
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => {
                return Err(CredentialError::refused(format!(
                    "cannot read {FILE} ({})",
                    error.kind()
                )));
            }
        }
    }
    let host = metadata_host.as_ref().ok_or_else(|| CredentialError::refused(NOT_FOUND))?;
    let found =
        VmMetadataCredentialProvider::new().with_endpoint(host).provide_credential(context).await;
    // The server may only be busy, so this is no refusal.
    token(found.ok().flatten(), None).unwrap_or_else(|| {
        Err(CredentialError::unavailable(format!(
            "the metadata server gave no token, so {NOT_FOUND}"
        )))
    })
}

async fn from_file(text: &str, project: &str, context: &Context) -> Result<Token, CredentialError> {
    let file: Value = serde_json::from_str(text).unwrap_or_default();
    let found =
        exchange(text, &file, context).await.map_err(|error| CredentialError::of(FILE, &error))?;
    // A person's token belongs to no project of its own.
    let own = Some(project).filter(|_| file["type"] == "authorized_user");
    token(found, file["quota_project_id"].as_str().or(own))
        .unwrap_or_else(|| Err(CredentialError::refused(format!("{FILE} gave no token"))))
}

async fn exchange(
    text: &str,
    file: &Value,
    context: &Context,
) -> Result<Option<Credential>, Error> {
    let token_uri = file["token_uri"].as_str().unwrap_or(TOKEN_URI);
    let incomplete = |_| Error::config_invalid("it lacks a member that its `type` needs");
    match file["type"].as_str() {
        Some("service_account") => {
            let account = Deserialize::deserialize(file).map_err(incomplete)?;
            let provider = ServiceAccountTokenCredentialProvider::new(account);
            provider.with_token_uri(token_uri)?.provide_credential(context).await
        }
        Some("authorized_user") => {
            let user = Deserialize::deserialize(file).map_err(incomplete)?;
            let provider = AuthorizedUserCredentialProvider::new(user);
            provider.with_token_uri(token_uri)?.provide_credential(context).await
        }
        Some(_) => StaticCredentialProvider::new(text).provide_credential(context).await,
        None => Err(Error::config_invalid("it is not JSON with a `type`")),
    }
}

fn token(
    found: Option<Credential>,
    quota_project: Option<&str>,
) -> Option<Result<Token, CredentialError>> {
    let token = found?.token?;
    let expires_at = token.expires_at.map(|at| at.as_second().try_into().unwrap_or(0));
    Some(Token::bearer(&token.access_token, expires_at, quota_project))
}
