//! Reports how much of each shared resource is in use, and who holds most of it.

use greenroom_api::{Holding, ResourceUsage};
use greenroom_config::principal_id::subject;
use greenroom_util::pool::PoolUsage;

use crate::service::AdminService;

const HOLDERS_SHOWN: usize = 3;

/// Returns the use of the node's own resources, and then that of each server's `maxInFlight`.
pub fn usage(service: &AdminService) -> Vec<ResourceUsage> {
    let mcp = service.dependencies.mcp;
    let pools = service.admission().pools().into_iter().chain(mcp.pools());
    let own = pools.map(|(name, pool)| describe(name, None, pool.usage(HOLDERS_SHOWN)));
    let servers = mcp.servers();
    let in_flight = servers.iter().map(|server| {
        describe(
            "maxInFlight",
            Some(server.spec.name.clone()),
            server.backend.in_flight(HOLDERS_SHOWN),
        )
    });
    own.chain(in_flight).collect()
}

fn describe(resource: &str, server: Option<String>, usage: PoolUsage) -> ResourceUsage {
    let PoolUsage { used, limit, shed, heaviest } = usage;
    let heaviest =
        heaviest.iter().map(|(id, held)| Holding { user: subject(id).into(), held: *held });
    ResourceUsage {
        resource: resource.into(),
        server,
        used,
        limit,
        shed,
        heaviest: heaviest.collect(),
    }
}
