//! The backup. It is the one reply that holds secrets, so it is for the gateway's own key alone:
//! whoever can read that can read the rest of the data directory too.

use actix_web::HttpResponse;
use actix_web::http::header;
use greenroom_actors::PROCESS_SHELVES;

use super::{Admin, AdminError, Failure};
use crate::access::{self, Denial};
use crate::clock;

/// This node's data directory, key files included, for `greenroom restore`. It needs the key in `admin.key`.
#[utoipa::path(post, path = "/admin/api/backup", responses(
    (status = OK, content_type = "application/gzip"),
    (status = FORBIDDEN, body = Failure, description = "The key is another admin's"),
))]
pub(super) async fn backup(admin: Admin) -> Result<HttpResponse, AdminError> {
    let Admin { gateway, pass, request_id } = admin;
    let (live, id) = (gateway.live.load_full(), pass.principal.id());
    if **id != *access::OWN_ADMIN {
        let (principal, path) = (Some(id.clone()), "/admin/api/backup");
        return Err(super::deny(gateway, request_id, principal, path, Denial::NotOwnKey));
    }
    let (settings, user) = (&live.config.telemetry, access::subject(id));
    gateway.telemetry.admin_acted(settings, &request_id, user, "backup", None);
    // A gateway ends the processes that its store names, which are not a restored one's to end.
    let made = tokio::task::spawn_blocking(|| {
        gateway.counters.save()?;
        gateway.store.back_up(&PROCESS_SHELVES, clock::now())
    });
    let bytes = made.await.map_err(AdminError::internal)??;
    let mut reply = HttpResponse::Ok();
    reply.content_type("application/gzip").insert_header((header::CACHE_CONTROL, "no-store"));
    Ok(reply.body(bytes))
}
