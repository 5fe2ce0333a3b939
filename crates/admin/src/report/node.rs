//! Reports on this node itself.

use greenroom_actors::State;
use greenroom_api::{LastReload, NodeStatus, NodeSummary, RedisStatus};
use greenroom_cluster::Cluster;
use greenroom_mcp::Server;

use super::{capacity, servers};
use crate::service::AdminService;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Returns the node's status. `url` is the gateway's base URL, which only the admin's request can tell.
pub fn status(service: &AdminService, url: String) -> NodeStatus {
    let (config, health) = (service.config.load(), service.telemetry().health());
    let redis = service.cluster().map(Cluster::redis_health);
    NodeStatus {
        version: VERSION.into(),
        started_at: service.telemetry().started_at,
        url,
        config_path: config.path.as_ref().map(|path| path.display().to_string()),
        data_dir: config.data_dir.display().to_string(),
        uid: rustix::process::geteuid().as_raw(),
        env: ["PATH", "HOME"].map(|name| (name.into(), std::env::var(name).ok())).into(),
        draining: service.admission().is_draining(),
        redis: redis.map(|it| RedisStatus { error: it.error, state_lost_at: it.state_lost_at }),
        reload: health.reload.map(|it| LastReload { at: it.at, error: it.error }),
        store_error: health.store_error,
        capacity: capacity::usage(service),
        node: service.cluster().map(|cluster| cluster.id.to_string()),
    }
}

/// Returns the node's entry in the overview of the cluster.
pub async fn summary(service: &AdminService) -> NodeSummary {
    let states = servers::states(service).await;
    let servers = service.dependencies.mcp.servers();
    let holds = servers.iter().filter(|server| is_held_here(server));
    NodeSummary {
        id: service.node_id().to_string(),
        reachable: true,
        version: Some(VERSION.into()),
        config_hash: Some(service.config.load().hash()),
        servers: states,
        holds: holds.map(|server| server.spec.name.clone()).collect(),
        started_at: Some(service.telemetry().started_at),
        draining: service.admission().is_draining(),
        reload_error: service.telemetry().health().reload.and_then(|reload| reload.error),
        state_lost_at: service.cluster().and_then(|cluster| cluster.redis.lost_at()),
    }
}

/// Returns true for a singleton that runs on this node, or a slot that is attached to it.
fn is_held_here(server: &Server) -> bool {
    let status = server.backend.status();
    match server.backend.attachment() {
        Some(attachment) => attachment.node.is_none(),
        None => server.spec.singleton && status.state == State::Ready && status.node.is_none(),
    }
}
