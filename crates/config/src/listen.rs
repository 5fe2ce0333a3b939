//! Reads and checks the addresses that the gateway listens on.

use std::net::{Ipv4Addr, SocketAddr};

use super::error::ConfigError;
use super::model::{Config, GatewayAddress};

/// Reads `IP:PORT` or `localhost:PORT`.
pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.strip_prefix("localhost:") {
        Some(port) => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        None => text.parse().ok(),
    };
    address.ok_or("must be an IP address or localhost, and a port, such as 127.0.0.1:7330")
}

fn scheme(has_tls: bool) -> &'static str {
    if has_tls { "https" } else { "http" }
}

impl GatewayAddress {
    /// Returns the URL scheme of the listeners.
    pub fn scheme(&self) -> &'static str {
        scheme(self.tls.is_some())
    }
}

impl Config {
    /// Returns the URL scheme of the listeners.
    pub fn scheme(&self) -> &'static str {
        scheme(self.tls.is_some())
    }

    /// Listens on `address` instead, unless that would let in remote callers who have no key.
    pub fn override_listen(&mut self, address: SocketAddr) -> Result<(), ConfigError> {
        if let Some(anonymous) = &self.anonymous
            && !anonymous.allow_remote
            && !address.ip().to_canonical().is_loopback()
        {
            let cause = format!(
                "`anonymous` would admit anyone who can reach {address}; \
                 listen on loopback, or add `allowRemote: true`"
            );
            return Err(anonymous.location.error(cause).with_files(self.files.clone()));
        }
        self.listen = address;
        Ok(())
    }
}
