//! Who is logged in to a server, and logging them out.

use std::sync::Arc;

use greenroom_actors::{OAuthMode, ServerSpec};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::attempts::{self, Stage};
use super::{Applicant, LoginError};
use crate::access::{self, Principal};
use crate::gateway::Gateway;
use crate::oauth::{self, Grantee, Login};
use crate::telemetry::RequestId;

#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginReport {
    /// Whose it is, in a form that tells users of the same name apart. Null for the shared one.
    #[schema(value_type = Option<String>)]
    pub owner: Option<Arc<str>>,
    /// The name of the user who made it.
    by: String,
    /// Milliseconds since 1970.
    at: u64,
    scopes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    server: String,
    /// `shared` or `user`.
    #[schema(value_type = String)]
    mode: OAuthMode,
    /// The caller's name.
    user: String,
    logged_in: bool,
    /// The caller's own, or for an admin, the shared one.
    login: Option<LoginReport>,
    /// Why the caller's last attempt failed.
    last_error: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoggedOut {
    /// False if there was no login.
    logged_out: bool,
}

pub async fn logins(
    gateway: &'static Gateway,
    spec: &Arc<ServerSpec>,
) -> Result<Vec<LoginReport>, LoginError> {
    let report = |Login { owner, by, at, scopes }: Login| LoginReport {
        owner,
        by: access::subject(&by).into(),
        at,
        scopes,
    };
    Ok(oauth::logins(gateway, spec).await?.into_iter().map(report).collect())
}

impl Applicant {
    pub async fn standing(&self) -> Result<Standing, LoginError> {
        let all = logins(self.gateway, &self.grantee.spec).await?;
        let login = all.into_iter().find(|login| login.owner == self.grantee.owner);
        let attempts = attempts::read(self.gateway, self.principal.id()).await?;
        let last = attempts.into_iter().rfind(|attempt| attempt.server == self.server());
        Ok(Standing {
            server: self.server().into(),
            mode: if self.is_shared() { OAuthMode::Shared } else { OAuthMode::User },
            user: access::subject(self.principal.id()).into(),
            logged_in: login.is_some(),
            login: login.filter(|_| self.may_change().is_ok()),
            last_error: match last.map(|attempt| attempt.stage) {
                Some(Stage::Failed(error)) => Some(error),
                _ => None,
            },
        })
    }

    pub async fn log_out(&self, request: &RequestId) -> Result<LoggedOut, LoginError> {
        self.may_change()?;
        log_out(self.gateway, request, &self.principal, &self.grantee).await
    }
}

/// The caller has checked that `by` may.
pub async fn log_out(
    gateway: &'static Gateway,
    request: &RequestId,
    by: &Principal,
    grantee: &Grantee,
) -> Result<LoggedOut, LoginError> {
    // A link from before would bring the login back.
    attempts::edit(gateway, grantee.owner.as_ref().unwrap_or(by.id()), |all| {
        all.retain(|attempt| attempt.server != grantee.spec.name);
        Ok(())
    })
    .await?;
    let is_anothers = grantee.owner.as_ref() != Some(by.id());
    let logged_out = oauth::logout(gateway, grantee, is_anothers).await?;
    if logged_out {
        audit(gateway, request, "logout", by, grantee, None);
    }
    Ok(LoggedOut { logged_out })
}

pub(super) fn audit(
    gateway: &Gateway,
    request: &RequestId,
    kind: &'static str,
    by: &Principal,
    grantee: &Grantee,
    error: Option<&str>,
) {
    let (user, server) = (access::subject(by.id()), &grantee.spec.name);
    let owner = grantee.owner.as_deref().map(access::subject);
    let outcome = if error.is_some() { "failed" } else { "done" };
    tracing::info!(request_id = %request, user, server, owner, error, "{kind} {outcome}");
    let entry =
        json!({"id": request, "user": user, "server": server, "owner": owner, "error": error});
    gateway.telemetry.audit(&gateway.live.load().config.telemetry, kind, &entry);
}
