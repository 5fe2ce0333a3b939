//! Tells whether a URL leads to this machine, without resolving any name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use url::{Host, Url};

/// Returns whether the host is a loopback address or exactly `localhost`, which no DNS server can
/// redirect.
pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(is_loopback_host)
}

/// Does what [`is_loopback`] does, but also accepts the names under `localhost`, which most
/// resolvers keep on loopback. It must not decide who is let in.
pub fn is_loopback_or_localhost_name(url: &Url) -> bool {
    url.host().is_some_and(|host| is_localhost_name(&host) || is_loopback_host(host))
}

fn is_loopback_host(host: Host<&str>) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.to_canonical().is_loopback(),
    }
}

fn is_localhost_name(host: &Host<&str>) -> bool {
    matches!(host, Host::Domain(name) if name.trim_end_matches('.').rsplit('.').next() == Some("localhost"))
}

/// Returns whether a connection to this host stays on this machine, as one to an unspecified
/// address does too.
pub(super) fn is_this_machine(host: &str) -> bool {
    let unspecified = ["0.0.0.0", "[::]"].contains(&host);
    unspecified
        || Url::parse(&format!("http://{host}"))
            .is_ok_and(|url| is_loopback_or_localhost_name(&url))
}

/// Returns the URL at which this machine reaches a listener, which may be on all addresses.
pub fn local_url(scheme: &str, mut address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("{scheme}://{address}")
}
