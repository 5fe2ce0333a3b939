//! Serves `GET /v1/mcp/servers`.

use actix_web::{HttpRequest, HttpResponse};
use greenroom_protocol::{Json, Object, uri};

use crate::http_context::HttpContext;

/// Lists the servers that the caller may use, and where each one is.
pub async fn list(http: &HttpContext, request: &HttpRequest) -> HttpResponse {
    let table = http.service.table.load_full();
    http.service.wait_for_approvals(&table.servers).await;
    let base = table.directory.public_url.base_url(request);
    let allowed = table
        .servers
        .iter()
        .filter(|server| http.route.selects(&server.spec.name))
        .filter(|server| http.principal().policy.allows_server(&server.spec.name));
    let servers = allowed.map(|server| {
        let name = &server.spec.name;
        let entry = Object::default()
            .with("name", Json::of(name))
            .with("url", Json::of(&format!("{base}/mcp/{}", uri::segment(name))));
        let Some(info) = server.backend.status().server_info else { return entry.to_json() };
        entry
            .with_some("serverInfo", info.info.clone())
            .with("capabilities", info.capabilities.clone())
            .with_some("instructions", server.instructions(&info).map(Json::of))
            .with("protocolVersion", Json::of(&info.version))
            .to_json()
    });
    HttpResponse::Ok().json(
        Object::default().with("servers", Json::array(&servers.collect::<Vec<_>>())).to_json(),
    )
}
