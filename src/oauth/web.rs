//! Requests to the URLs that a server has led us to, which are a stranger's.

use std::time::Duration;

use awc::http::{Method, header};
use bytes::Bytes;
use greenroom_actors::CallError;
use greenroom_actors::http::{Incoming, Reach, Response, Target, Zone};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use url::{Host, Url};

use super::OAuthError;

pub const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_BODY: usize = 256 << 10;
pub const MOST_REDIRECTS: usize = 3;
pub const JSON: &str = "application/json";

/// Where a server was found to be, which limits where it may lead.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    host: String,
    zone: Zone,
}

impl Site {
    pub async fn of(server: &Url) -> Self {
        let host = server.host_str().unwrap_or_default().to_owned();
        Self { zone: timeout(PATIENCE, Zone::of_host(&host)).await.unwrap_or(Zone::Public), host }
    }

    /// None if the URL is not secure enough.
    pub fn reach(&self, url: &Url) -> Option<Reach> {
        let is_own = url.host_str() == Some(&self.host);
        let is_local = is_own || is_loopback(url);
        match url.scheme() {
            // Or its name could resolve inward when it is judged, and outward when it is asked.
            "https" if is_own => Some(Reach::Only(self.zone)),
            "https" => Some(Reach::UpTo(self.zone)),
            "http" if is_local && self.zone == Zone::Loopback => Some(Reach::Only(Zone::Loopback)),
            _ => None,
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[derive(Clone, Copy)]
pub struct Web<'a> {
    pub site: &'a Site,
    /// The text of `caFile`.
    pub roots: Option<&'a str>,
}

pub struct Answer {
    pub status: u16,
    pub body: Bytes,
    location: Option<String>,
}

pub async fn bounded<T>(
    what: &'static str,
    work: impl Future<Output = Result<T, CallError>>,
) -> Result<T, OAuthError> {
    let result = timeout(PATIENCE, work).await.unwrap_or(Err(CallError::TimedOut));
    result.map_err(|error| OAuthError::Unanswered(what, error))
}

impl Web<'_> {
    pub fn check(self, what: &'static str, url: &Url) -> Result<Reach, OAuthError> {
        self.site.reach(url).ok_or(OAuthError::Insecure(what))
    }

    pub fn target(
        self,
        what: &'static str,
        url: &Url,
        headers: &[(&str, &str)],
    ) -> Result<Target, OAuthError> {
        let reach = self.check(what, url)?;
        let target = Target::new(url, headers.iter().copied(), self.roots);
        Ok(target.map_err(|it| OAuthError::Unanswered(what, CallError::Down(it)))?.within(reach))
    }

    /// It carries secrets, so it follows no redirect.
    pub async fn post(
        self,
        what: &'static str,
        url: &Url,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<Answer, OAuthError> {
        let request = self.target(what, url, headers)?.request(Method::POST);
        // On a pooled connection that is just closing, a refresh token would be spent or not, unknowably.
        let request = request.force_close();
        bounded(what, async { read(request.send_body(body).await?).await }).await?.unless_down(what)
    }

    /// None if there is no such document. Many sites answer any path with a page.
    pub async fn document<T: DeserializeOwned>(
        self,
        what: &'static str,
        mut url: Url,
    ) -> Result<Option<T>, OAuthError> {
        for _ in 0..=MOST_REDIRECTS {
            let request = self.target(what, &url, &[("accept", JSON)])?.request(Method::GET);
            let answer = bounded(what, async { read(request.send().await?).await }).await?;
            match answer.unless_down(what)? {
                Answer { status: 200, body, .. } => return Ok(serde_json::from_slice(&body).ok()),
                Answer { status: 300..400, location: Some(location), .. } => {
                    url = url.join(&location).map_err(|_| OAuthError::Garbled(what))?;
                }
                _ => break,
            }
        }
        Ok(None)
    }
}

async fn read(response: Response) -> Result<Answer, CallError> {
    let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
    let (status, location) = (response.status().as_u16(), location.map(Into::into));
    Ok(Answer { status, location, body: Incoming::new(response, LARGEST_BODY).whole().await? })
}

impl Answer {
    /// Whatever the body of such an answer says, it is no verdict.
    fn unless_down(self, what: &'static str) -> Result<Self, OAuthError> {
        match self.status {
            408 | 429 | 500.. => Err(OAuthError::Status(what, self.status)),
            _ => Ok(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_alone_and_no_server_leads_further_in() {
        let reach = |zone, url: &str| {
            Site { host: "mcp.example".into(), zone }.reach(&url.parse().expect("a URL"))
        };
        for zone in [Zone::Public, Zone::Private, Zone::Loopback] {
            assert_eq!(reach(zone, "https://id.example"), Some(Reach::UpTo(zone)));
            assert_eq!(reach(zone, "https://mcp.example:8443"), Some(Reach::Only(zone)));
            for url in ["http://id.example", "http://localhost.example", "javascript:alert(1)"] {
                assert_eq!(reach(zone, url), None, "{url}");
            }
            let local = (zone == Zone::Loopback).then_some(Reach::Only(zone));
            for url in ["http://localhost:1", "http://[::1]", "http://mcp.example"] {
                assert_eq!(reach(zone, url), local, "{url}");
            }
        }
    }
}
