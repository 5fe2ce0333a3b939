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
mod standing;

use std::sync::Arc;

use actix_web::http::header::HeaderValue;
use actix_web::web;
use greenroom_actors::OAuthMode;

pub use self::browser::trust_browser;
pub use self::error::LoginError;
pub use self::flow::{Link, has_ended, servers_awaiting_code};
pub use self::standing::{LoggedOut, LoginReport, Standing, log_out, logins};
use super::Grantee;
use crate::access::{ANONYMOUS, Principal};
use crate::config::KeyDigest;
use crate::gateway::Gateway;

pub fn routes(config: &mut web::ServiceConfig) {
    config.service(
        web::scope("/v1/mcp/servers")
            .service(web::resource("/{name}/login").get(api::standing).post(api::link))
            .service(web::resource("/{name}/login/confirm").post(api::confirm))
            .service(web::resource("/{name}/login/begin").post(api::begin))
            .service(web::resource("/{name}/login/finish").post(api::finish))
            .service(web::resource("/{name}/logout").post(api::log_out)),
    );
    config.service(
        web::scope("/oauth")
            .service(web::resource("/login/{link}").get(browser::ask).post(browser::confirm))
            .service(web::resource("/callback").get(browser::callback))
            .service(web::resource("/client.json").get(browser::client_metadata)),
    );
}

/// A user, and a server that they may use and that takes a login.
pub struct Applicant {
    gateway: &'static Gateway,
    principal: Arc<Principal>,
    grantee: Grantee,
}

impl Applicant {
    pub fn new(
        gateway: &'static Gateway,
        principal: &Arc<Principal>,
        server: &str,
    ) -> Result<Self, LoginError> {
        let route = principal.routes.get(Some(server));
        let found = route.and_then(|route| route.servers.first());
        let spec = found.ok_or_else(|| LoginError::NoServer(server.into()))?.spec.clone();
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
        Ok(Self { gateway, principal: principal.clone(), grantee: Grantee { spec, owner } })
    }

    fn server(&self) -> &str {
        &self.grantee.spec.name
    }

    fn is_shared(&self) -> bool {
        self.grantee.owner.is_none()
    }

    /// Returns true if the user has no key, only an identity provider's token.
    pub fn has_token(&self) -> bool {
        self.gateway.live.load().access.newest_token(self.principal.id()).is_some()
    }

    fn keys(&self) -> Vec<KeyDigest> {
        self.gateway.keyring.owners.read().keys(self.principal.id()).to_vec()
    }

    fn may_change(&self) -> Result<(), LoginError> {
        if self.is_shared() && !self.principal.admin {
            return Err(LoginError::NotAdmin(self.server().into()));
        }
        Ok(())
    }
}

/// Where a browser finds the gateway, with no slash at the end. `host` is that of a request to the
/// clients' listener. What a proxy says it forwarded plays no part, since anybody can say it.
pub fn base_url(gateway: &Gateway, host: Option<&HeaderValue>) -> String {
    let config = &gateway.live.load().config;
    if let Some(public) = &config.public_url {
        return public.as_str().trim_end_matches('/').into();
    }
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let reached =
        host.and_then(|host| url::Url::parse(&format!("{scheme}://{}", host.to_str().ok()?)).ok());
    reached.map_or_else(
        || crate::cli::local_url(scheme, gateway.address),
        |url| url.origin().ascii_serialization(),
    )
}
