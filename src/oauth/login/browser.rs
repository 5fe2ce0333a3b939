//! The routes under `/oauth/`. A browser has no key, so a link and a cookie stand for one.

use actix_web::http::header::{self, HeaderMap};
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse, ResponseError};

use super::api::{parse_answer, reached};
use super::attempts::{Attempt, Holder, LIFE};
use super::flow::Found;
use super::{LoginError, page};
use crate::gateway::Gateway;
use crate::telemetry::{Denied, RequestId};
use crate::{clock, config, oauth};

const PAGE_SEEN: &str = "login page";

/// Each attempt has its own, so that two can be under way in one browser.
struct Cookie<'a>(&'a Attempt);

impl Cookie<'_> {
    fn is_secure(&self) -> bool {
        self.0.base_url.starts_with("https:")
    }

    /// The prefix keeps a neighbouring host from planting one.
    fn name(&self) -> String {
        format!("{}greenroom-login-{}", if self.is_secure() { "__Host-" } else { "" }, self.0.id)
    }

    fn read<'a>(&self, headers: &'a HeaderMap) -> &'a str {
        let name = self.name();
        // Another site's cookie on this host need not be ASCII.
        let pairs = headers.get_all(header::COOKIE);
        let pairs = pairs.flat_map(|all| all.as_bytes().split(|byte| *byte == b';'));
        let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
        pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    }

    /// An empty value removes it.
    fn set(&self, value: &str, mut response: HttpResponse) -> HttpResponse {
        let life = if value.is_empty() { 0 } else { LIFE.as_secs() };
        let secure = if self.is_secure() { "; Secure" } else { "" };
        let name = self.name();
        let line =
            format!("{name}={value}; Path=/; Max-Age={life}; HttpOnly; SameSite=Lax{secure}");
        if let Ok(line) = line.try_into() {
            response.headers_mut().append(header::SET_COOKIE, line);
        }
        response
    }
}

async fn render(
    request: &HttpRequest,
    path: &str,
    work: impl Future<Output = Result<HttpResponse, LoginError>>,
) -> HttpResponse {
    work.await.unwrap_or_else(|error| {
        if error.status_code().is_client_error() {
            let (gateway, id) = (Gateway::of(request), RequestId::of(request));
            // The request's own path may hold a link that still works.
            let denied =
                Denied { id, principal: None, path, reason: "login", error: error.to_string() };
            gateway.telemetry.denied(&gateway.live.load().config.telemetry, &denied);
        }
        page::failure(&error)
    })
}

/// Uses nothing up, since chat apps fetch the links that they are shown.
pub async fn ask(request: HttpRequest, link: Path<String>) -> HttpResponse {
    render(&request, "/oauth/login", async {
        let gateway = Gateway::of(&request);
        let Found { applicant, attempt } = Found::by_link(gateway, &link).await?;
        let seen = gateway.sealer.seal(&[PAGE_SEEN, &attempt.id], &true);
        Ok(Cookie(&attempt).set(&seen, page::question(&applicant)))
    })
    .await
}

/// A cookie also goes with a form from a neighbouring host or port, which these headers give away.
fn is_from_page(headers: &HeaderMap, base_url: &str) -> bool {
    let ours = url::Url::parse(base_url).map(|url| url.origin().ascii_serialization());
    headers.get(header::ORIGIN).is_none_or(|origin| ours.is_ok_and(|ours| *origin == ours))
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin")
}

pub async fn confirm(request: HttpRequest, link: Path<String>) -> HttpResponse {
    render(&request, "/oauth/login", async {
        let (gateway, headers) = (Gateway::of(&request), request.headers());
        let mut found = Found::by_link(gateway, &link).await?;
        let seen = Cookie(&found.attempt).read(headers).as_bytes();
        let seen = gateway.sealer.open(&[PAGE_SEEN, &found.attempt.id], seen);
        if seen != Some(true) || !is_from_page(headers, &found.attempt.base_url) {
            return Err(LoginError::Unconfirmed);
        }
        let secret = hex::encode(clock::random::<32>());
        let provider = found.confirm(Holder::Browser(config::digest(&secret))).await?;
        Ok(Cookie(&found.attempt).set(&secret, page::redirect(&provider)))
    })
    .await
}

pub async fn callback(request: HttpRequest) -> HttpResponse {
    render(&request, "/oauth/callback", async {
        let answer = parse_answer(request.query_string());
        let found = Found::by_answer(Gateway::of(&request), &answer).await?;
        if found.is_held_by(&Holder::Terminal) {
            return Ok(page::paste_back(&found.applicant));
        }
        let attempt = found.attempt.clone();
        let holder = Holder::Browser(config::digest(Cookie(&attempt).read(request.headers())));
        let applicant = found.finish(&holder, answer, RequestId::of(&request)).await?;
        Ok(Cookie(&attempt).set("", page::success(&applicant)))
    })
    .await
}

pub async fn client_metadata(request: HttpRequest) -> HttpResponse {
    HttpResponse::Ok().json(oauth::client_metadata(&reached(&request)))
}
