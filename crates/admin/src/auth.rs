//! Admits only admins to a route.

use actix_web::{FromRequest, HttpRequest, dev};
use futures_util::future::LocalBoxFuture;
use greenroom_access::{AuthError, ClientConnection, Identity, verified_id};
use greenroom_config::principal_id;
use greenroom_telemetry::RequestId;

use crate::error::AdminError;
use crate::service::AdminService;

/// A request that is known to be from an admin. A handler that takes this refuses everyone else.
pub struct Admin {
    pub service: &'static AdminService,
    pub identity: Identity,
    pub request_id: RequestId,
}

impl Admin {
    /// Identifies the caller, and records the refusal if they are no admin.
    pub async fn authenticate(request: &HttpRequest) -> Result<Self, AdminError> {
        let service = AdminService::of(request);
        let identified = service.dependencies.authenticator.identify(request, None).await;
        let (error, principal) = match identified {
            Ok(identity) if identity.principal.admin => {
                // An admin is served even if there is no room to keep their connection open.
                if let Some(connection) = ClientConnection::of(request) {
                    let _ = connection.account_to(identity.principal.id());
                }
                return Ok(Self { service, identity, request_id: RequestId::of(request) });
            }
            Ok(identity) if identity.has_key() => {
                (AuthError::NotAdmin, Some(identity.principal.id().clone()))
            }
            Ok(_) | Err(AuthError::Host) => (AuthError::NoKey, None),
            Err(error) => (error, verified_id(request)),
        };
        service
            .telemetry()
            .note_refusal(request, principal, error.reason(), error.to_string())
            .wait()
            .await;
        Err(error.into())
    }

    /// Returns the admin's name, for the audit log.
    pub fn user(&self) -> &str {
        principal_id::subject(self.identity.principal.id())
    }
}

impl FromRequest for Admin {
    type Error = AdminError;
    type Future = LocalBoxFuture<'static, Result<Self, AdminError>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Self::authenticate(&request).await })
    }
}
