//! Takes a person from "this server needs a login" to the provider and back.
//!
//! An attempt begins as a link, becomes a flow when its page is confirmed, and ends at the callback.
//! Only a browser that is proved to be the user's can confirm a link: by their key, by a [`code`]
//! that they hand back, or by a cookie from the dashboard.
//! A flow belongs to the browser that confirmed it, or to the user who began it in a terminal.

mod api;
mod attempts;
mod browser;
mod code;
mod error;
mod flow;
mod page;
mod status;

use std::sync::Arc;

use actix_web::web;
use greenroom_access::Principal;
use greenroom_config::KeyDigest;
use greenroom_config::principal_id::ANONYMOUS;
use greenroom_protocol::spec::OAuthMode;

pub use self::error::LoginError;
pub use self::flow::LoginLink;
pub use self::status::{LoggedOut, LoginReport, LoginStatus};
use super::GrantOwner;
use crate::OAuthService;

/// Adds the login API, and the pages under `/oauth/`.
pub fn routes(config: &mut web::ServiceConfig, service: &'static OAuthService) {
    config.service(
        web::scope("/v1/mcp/servers")
            .app_data(service)
            .service(web::resource("/{name}/login").get(api::status).post(api::link))
            .service(web::resource("/{name}/login/confirm").post(api::confirm))
            .service(web::resource("/{name}/login/begin").post(api::begin))
            .service(web::resource("/{name}/login/finish").post(api::finish))
            .service(web::resource("/{name}/logout").post(api::log_out)),
    );
    config.service(
        web::scope("/oauth")
            .app_data(service)
            .service(web::resource("/login/{link}").get(browser::ask).post(browser::confirm))
            .service(web::resource("/callback").get(browser::callback))
            .service(web::resource("/client.json").get(browser::client_metadata)),
    );
}

/// A user, and a server that they may use and that takes a login.
pub struct LoginRequest {
    service: &'static OAuthService,
    principal: Arc<Principal>,
    grantee: GrantOwner,
}

impl LoginRequest {
    pub fn new(
        service: &'static OAuthService,
        principal: &Arc<Principal>,
        server: &str,
    ) -> Result<Self, LoginError> {
        let snapshot = service.tokens.snapshot.load();
        let found = snapshot.server(server).filter(|_| principal.policy.allows_server(server));
        let spec = found.ok_or_else(|| LoginError::NoServer(server.into()))?.0.clone();
        let owner = match spec.oauth.as_ref().map(|oauth| oauth.mode) {
            Some(OAuthMode::User) => Some(principal.id().clone()),
            Some(OAuthMode::Shared) => None,
            Some(OAuthMode::ClientCredentials) | None => {
                return Err(LoginError::NoLogin(server.into()));
            }
        };
        if &**principal.id() == ANONYMOUS {
            return Err(LoginError::Anonymous);
        }
        Ok(Self { service, principal: principal.clone(), grantee: GrantOwner { spec, owner } })
    }

    fn server(&self) -> &str {
        &self.grantee.spec.name
    }

    fn is_shared(&self) -> bool {
        self.grantee.owner.is_none()
    }

    /// Returns true if the user has no key, only an identity provider's token.
    pub fn has_token(&self) -> bool {
        self.service.tokens.snapshot.load().directory.newest_token(self.principal.id()).is_some()
    }

    fn keys(&self) -> Vec<KeyDigest> {
        self.service.tokens.owners.read().keys(self.principal.id()).to_vec()
    }

    fn may_change(&self) -> Result<(), LoginError> {
        if self.is_shared() && !self.principal.admin {
            return Err(LoginError::NotAdmin(self.server().into()));
        }
        Ok(())
    }
}
