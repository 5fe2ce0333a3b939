//! Reports who is logged in to a server, and logs them out.

use std::sync::Arc;

use greenroom_access::Principal;
use greenroom_api::{LoggedOut, LoginReport, LoginStatus};
use greenroom_protocol::spec::ServerSpec;
use greenroom_telemetry::RequestId;
use serde_json::json;

use super::attempts::{self, Stage};
use super::error::LoginError;
use super::request::LoginRequest;
use crate::flow::{self as oauth, ActiveLogin};
use crate::grant::GrantOwner;
use crate::service::OAuthService;

impl OAuthService {
    /// Returns the logins to a server that are not suspended.
    pub async fn logins(&self, spec: &Arc<ServerSpec>) -> Result<Vec<LoginReport>, LoginError> {
        let report = |ActiveLogin { owner, by, at, scopes }: ActiveLogin| LoginReport {
            owner: owner.as_deref().map(Into::into),
            by: greenroom_config::principal_id::subject(&by).into(),
            at,
            scopes,
        };
        Ok(oauth::logins(self.tokens, spec).await?.into_iter().map(report).collect())
    }
}

impl LoginRequest {
    /// Returns whether the user is logged in, and why their last attempt failed.
    pub async fn status(&self) -> Result<LoginStatus, LoginError> {
        let all = self.service.logins(&self.grant_owner.spec).await?;
        let login = all
            .into_iter()
            .find(|login| login.owner.as_deref() == self.grant_owner.owner.as_deref());
        let attempts = attempts::read(self.service, self.principal.id()).await?;
        let last = attempts.into_iter().rfind(|attempt| attempt.server == self.server());
        Ok(LoginStatus {
            server: self.server().into(),
            mode: if self.is_shared() { "shared" } else { "user" }.into(),
            user: greenroom_config::principal_id::subject(self.principal.id()).into(),
            logged_in: login.is_some(),
            login: login.filter(|_| self.check_may_change().is_ok()),
            last_error: match last.map(|attempt| attempt.stage) {
                Some(Stage::Failed(error)) => Some(error),
                _ => None,
            },
        })
    }

    /// Ends the user's login, or for an admin the shared one.
    pub async fn log_out(&self, request: &RequestId) -> Result<LoggedOut, LoginError> {
        self.check_may_change()?;
        self.service.log_out(request, &self.principal, &self.grant_owner).await
    }
}

impl OAuthService {
    /// Ends an owner's login and their links. The caller has checked that `by` may do so.
    pub async fn log_out(
        &self,
        request: &RequestId,
        by: &Principal,
        grant_owner: &GrantOwner,
    ) -> Result<LoggedOut, LoginError> {
        // A link from before would bring the login back.
        attempts::edit(self, grant_owner.owner.as_ref().unwrap_or(by.id()), |all| {
            all.retain(|attempt| attempt.server != grant_owner.spec.name);
            Ok(())
        })
        .await?;
        let is_anothers = grant_owner.owner.as_ref() != Some(by.id());
        let logged_out = oauth::logout(self.tokens, grant_owner, is_anothers).await?;
        if logged_out {
            audit(self, request, "logout", by, grant_owner, None);
        }
        Ok(LoggedOut { logged_out })
    }
}

/// Logs and audits a login or a logout.
pub(super) fn audit(
    service: &OAuthService,
    request: &RequestId,
    kind: &'static str,
    by: &Principal,
    grant_owner: &GrantOwner,
    error: Option<&str>,
) {
    let (user, server) = (greenroom_config::principal_id::subject(by.id()), &grant_owner.spec.name);
    let owner = grant_owner.owner.as_deref().map(greenroom_config::principal_id::subject);
    let outcome = if error.is_some() { "failed" } else { "done" };
    tracing::info!(request_id = %request, user, server, owner, error, "{kind} {outcome}");
    let entry =
        json!({"id": request, "user": user, "server": server, "owner": owner, "error": error});
    service.telemetry.audit(kind, &entry);
}
