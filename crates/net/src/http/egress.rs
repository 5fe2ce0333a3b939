//! Keeps a URL that a stranger supplied from leading further into our network than the stranger is.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};
use tokio::net::lookup_host;

/// The kind of network that an address is in. The variants are ordered from the outside in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Zone {
    Public,
    Private,
    Loopback,
}

impl Zone {
    /// Returns the zone of an address, or `None` for one that no server is at, such as the
    /// link-local addresses of the clouds' metadata services.
    fn of(address: IpAddr) -> Option<Self> {
        let embedded = |high: u16, low: u16| {
            Self::of(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
        };
        match address.to_canonical() {
            address if address.is_loopback() => Some(Self::Loopback),
            IpAddr::V4(v4) => match v4.octets() {
                [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] | [100, 100, 100, 200] => None,
                [100, 64..128, ..] | [198, 18..20, ..] => Some(Self::Private),
                _ if v4.is_private() => Some(Self::Private),
                _ => Some(Self::Public),
            },
            IpAddr::V6(v6) => match v6.segments() {
                // NAT64 and 6to4 stand for an IPv4 address, though never for our own loopback.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    embedded(high, low).filter(|zone| *zone != Self::Loopback)
                }
                [0xfd00, 0xec2, ..] => None,
                [0x2000..0x4000, ..] => Some(Self::Public),
                [0xfc00..0xfe00, ..] => Some(Self::Private),
                _ => None,
            },
        }
    }

    /// Returns the outermost zone among a host's addresses. A host that only a proxy can resolve
    /// counts as public.
    pub async fn of_host(host: &str) -> Self {
        let found = lookup_host((host.trim_matches(['[', ']']), 0)).await.into_iter().flatten();
        found.filter_map(|address| Self::of(address.ip())).min().unwrap_or(Self::Public)
    }
}

/// The zones that a connection may be made to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EgressPolicy {
    UpTo(Zone),
    Only(Zone),
}

impl EgressPolicy {
    fn admits(self, address: IpAddr) -> bool {
        Zone::of(address).is_some_and(|zone| match self {
            Self::UpTo(innermost) => zone <= innermost,
            Self::Only(only) => zone == only,
        })
    }

    fn refusal() -> io::Error {
        io::Error::other("its address is in a network that this server may not lead to")
    }

    /// Returns the host's admitted addresses. The connection is made to these very addresses, so a
    /// second answer of the DNS changes nothing.
    pub(super) async fn resolve(self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let found = lookup_host((host, port)).await?;
        let admitted: Vec<_> = found.filter(|address| self.admits(address.ip())).collect();
        if admitted.is_empty() { Err(Self::refusal()) } else { Ok(admitted) }
    }

    /// Checks a host that is reached through a proxy. A proxy picks the address itself, so each one
    /// that we know of must pass.
    pub(super) async fn check_for_proxy(self, host: &str) -> io::Result<()> {
        let passes = match lookup_host((host, 0)).await {
            Ok(mut found) => found.all(|address| self.admits(address.ip())),
            Err(_) => matches!(self, Self::UpTo(_) | Self::Only(Zone::Public)),
        };
        if passes { Ok(()) } else { Err(Self::refusal()) }
    }
}

#[cfg(test)]
mod tests {
    use awc::http::Method;

    use super::*;
    use crate::CallError;
    use crate::http::Target;

    #[test]
    fn an_address_is_admitted_only_from_its_own_zone_or_one_further_in() {
        let cases = [
            (Some(Zone::Public), "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::808:808"),
            (Some(Zone::Private), "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1"),
            (Some(Zone::Private), "::ffff:10.0.0.1 64:ff9b::a00:1 2002:c0a8:101::1"),
            (Some(Zone::Loopback), "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1"),
            (None, "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fd00:ec2::254"),
            (None, "0.0.0.0 :: fe80::1 224.0.0.1 255.255.255.255 ff02::1 ::a00:1 2002:7f00:1::"),
        ];
        for (zone, addresses) in cases {
            for address in addresses.split(' ').map(|it| it.parse::<IpAddr>().expect("an address"))
            {
                for server in [Zone::Public, Zone::Private, Zone::Loopback] {
                    let expected = (zone.is_some_and(|zone| zone <= server), zone == Some(server));
                    let found = (
                        EgressPolicy::UpTo(server).admits(address),
                        EgressPolicy::Only(server).admits(address),
                    );
                    assert_eq!(found, expected, "{address} from {server:?}");
                }
            }
        }
    }

    #[test]
    fn a_name_is_judged_by_its_address_before_any_connection() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a port");
        listener.set_nonblocking(true).expect("a listener");
        let port = listener.local_addr().expect("an address").port();
        let url = format!("http://localhost:{port}").parse().expect("a URL");
        actix::System::new().block_on(async {
            assert_eq!(Zone::of_host("localhost").await, Zone::Loopback);
            let target = Target::new(&url, [], None).expect("a target").direct();
            let sent =
                target.within(EgressPolicy::UpTo(Zone::Public)).request(Method::GET).send().await;
            let refusal = CallError::Unreachable(EgressPolicy::refusal().to_string());
            assert_eq!(sent.err().map(CallError::from), Some(refusal));
            assert!(EgressPolicy::UpTo(Zone::Private).check_for_proxy("localhost").await.is_err());
        });
        assert!(listener.accept().is_err());
    }
}
