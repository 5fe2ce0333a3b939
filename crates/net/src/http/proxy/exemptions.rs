//! Matches hosts against `NO_PROXY`, which lists those that are reached directly. No name is
//! resolved for this.

use std::net::IpAddr;

use ipnet::IpNet;

use super::unbracketed;

/// The entries of `NO_PROXY`, each with the port to which it is confined, if any.
pub struct Exemptions(Vec<(Hosts, Option<u16>)>);

enum Hosts {
    All,
    Network(IpNet),
    /// A domain and every name below it.
    Domain(String),
}

impl Exemptions {
    /// Parses a list that is separated by commas or spaces.
    pub fn parse(list: &str) -> Self {
        let entries = list.split(',').flat_map(str::split_whitespace);
        Self(entries.map(split_port).map(|(hosts, port)| (Hosts::parse(hosts), port)).collect())
    }

    /// Returns true if this host and port are reached directly. `host` must be in lower case, as a
    /// parsed URL has it.
    pub fn cover(&self, host: &str, port: u16) -> bool {
        self.0.iter().any(|(hosts, only)| only.is_none_or(|only| only == port) && hosts.have(host))
    }
}

fn split_port(entry: &str) -> (&str, Option<u16>) {
    let is_whole = |host: &str| host.ends_with(']') || !host.contains(':');
    let split = entry.rsplit_once(':').filter(|(host, _)| is_whole(host));
    split.and_then(|(host, port)| Some((host, Some(port.parse().ok()?)))).unwrap_or((entry, None))
}

impl Hosts {
    fn parse(text: &str) -> Self {
        match text.parse().or_else(|_| unbracketed(text).parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) => Self::Network(network),
            Err(_) if text == "*" => Self::All,
            Err(_) => Self::Domain(text.trim_start_matches("*.").trim_matches('.').to_lowercase()),
        }
    }

    fn have(&self, host: &str) -> bool {
        match (self, unbracketed(host).parse::<IpAddr>()) {
            (Self::All, _) => true,
            (Self::Network(network), Ok(ip)) => network.contains(&ip),
            (Self::Domain(domain), Err(_)) => {
                let above = host.trim_end_matches('.').strip_suffix(domain.as_str());
                above.is_some_and(|labels| labels.is_empty() || labels.ends_with('.'))
            }
            _ => false,
        }
    }
}
