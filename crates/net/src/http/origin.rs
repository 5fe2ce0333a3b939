//! Limits where a server or an identity provider may send the gateway, by where it is itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use url::Url;

use super::egress::{EgressPolicy, Zone};
use super::loopback::is_loopback_or_localhost_name;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(20);

/// A server's host and network zone, which limit where its URLs may lead.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    host: String,
    zone: Zone,
}

impl Origin {
    /// Resolves a server's host to find its zone.
    pub async fn of(server: &Url) -> Self {
        let host = server.host_str().unwrap_or_default().to_owned();
        Self {
            zone: timeout(RESOLVE_TIMEOUT, Zone::of_host(&host)).await.unwrap_or(Zone::Public),
            host,
        }
    }

    /// Returns the policy for a URL that this server supplied, or `None` if the URL is not secure
    /// enough.
    pub fn egress_policy(&self, url: &Url) -> Option<EgressPolicy> {
        let is_own = url.host_str() == Some(&self.host);
        let is_local = is_own || is_loopback_or_localhost_name(url);
        match url.scheme() {
            // Or its name could resolve inward when it is judged, and outward when it is asked.
            "https" if is_own => Some(EgressPolicy::Only(self.zone)),
            "https" => Some(EgressPolicy::UpTo(self.zone)),
            "http" if is_local && self.zone == Zone::Loopback => {
                Some(EgressPolicy::Only(Zone::Loopback))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_alone_and_no_server_leads_further_in() {
        let egress = |zone, url: &str| {
            Origin { host: "mcp.example".into(), zone }.egress_policy(&url.parse().expect("a URL"))
        };
        for zone in [Zone::Public, Zone::Private, Zone::Loopback] {
            assert_eq!(egress(zone, "https://id.example"), Some(EgressPolicy::UpTo(zone)));
            assert_eq!(egress(zone, "https://mcp.example:8443"), Some(EgressPolicy::Only(zone)));
            for url in ["http://id.example", "http://localhost.example", "javascript:alert(1)"] {
                assert_eq!(egress(zone, url), None, "{url}");
            }
            let local = (zone == Zone::Loopback).then_some(EgressPolicy::Only(zone));
            for url in ["http://localhost:1", "http://[::1]", "http://mcp.example"] {
                assert_eq!(egress(zone, url), local, "{url}");
            }
        }
    }
}
