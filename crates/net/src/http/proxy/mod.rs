//! Finds the proxy, if any, that the environment names for a URL.

mod exemptions;
#[cfg(test)]
mod tests;
mod tunnel;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::Url;

use self::exemptions::Exemptions;
use super::loopback::is_this_machine;

/// The proxies of this process's environment, which is read once.
pub static PROXIES: LazyLock<Proxies> =
    LazyLock::new(|| Proxies::read(|name| std::env::var(name).ok()));

/// The settings of the proxy variables.
pub struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
    all: Option<Proxy>,
    exemptions: Exemptions,
}

/// The proxy that one variable names. A fault in it fails only the connections that would have used
/// it.
pub struct Proxy {
    variable: String,
    scheme: String,
    /// The host and the port, or `None` if the value is not a URL.
    address: Option<(String, u16)>,
    /// The value of `Proxy-Authorization`.
    credentials: Option<String>,
}

impl Proxies {
    fn read(environment: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| {
            [name.to_owned(), name.to_uppercase()].into_iter().find_map(|name| {
                let value = environment(&name)?.trim().to_owned();
                (!value.is_empty()).then_some((name, value))
            })
        };
        let proxy = |name| variable(name).map(|(name, value)| Proxy::parse(name, &value));
        Self {
            http: proxy("http_proxy"),
            https: proxy("https_proxy"),
            all: proxy("all_proxy"),
            exemptions: Exemptions::parse(&variable("no_proxy").unwrap_or_default().1),
        }
    }

    /// Returns the proxy for an HTTP request to this URL.
    pub fn for_requests(&self, url: &Url) -> Option<&Proxy> {
        self.named_for(url).filter(|proxy| self.applies(proxy, url))
    }

    /// Returns the proxy for a WebSocket to this URL. RFC 6455 has even a plain WebSocket use the
    /// proxy for HTTPS, which is sure to tunnel.
    pub fn for_websockets(&self, url: &Url) -> Option<&Proxy> {
        self.https.as_ref().or(self.named_for(url)).filter(|proxy| self.applies(proxy, url))
    }

    fn named_for(&self, url: &Url) -> Option<&Proxy> {
        let own = if url.scheme() == "https" { &self.https } else { &self.http };
        own.as_ref().or(self.all.as_ref())
    }

    fn applies(&self, proxy: &Proxy, url: &Url) -> bool {
        let Some((host, port)) = address(url) else { return false };
        // A proxy on another machine would take our loopback for its own.
        let is_nearby = proxy.address.as_ref().is_some_and(|(host, _)| is_this_machine(host));
        (is_nearby || !is_this_machine(&host)) && !self.exemptions.cover(&host, port)
    }
}

impl Proxy {
    /// Parses a variable's value. The credentials are cut off first. A URL parser would take a part
    /// of a password that has a bare `/` or `#` for the address, which errors show.
    fn parse(variable: String, value: &str) -> Self {
        let (scheme, rest) = value
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains([':', '@']))
            .unwrap_or(("http", value));
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let credentials = (!login.is_empty()).then(|| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let pair: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        let address = Url::parse(&format!("http://{place}")).ok().as_ref().and_then(address);
        Self { variable, scheme: scheme.to_lowercase(), address, credentials }
    }
}

/// Returns a URL's host and port. An IPv6 address keeps its brackets.
fn address(url: &Url) -> Option<(String, u16)> {
    Some((url.host_str()?.into(), url.port_or_known_default()?))
}

fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}
