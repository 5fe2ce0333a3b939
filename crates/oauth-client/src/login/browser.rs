//! The routes under `/oauth/`. A link names a login, and a cookie ties each step to one browser.

use actix_web::http::header::{self, HeaderMap};
use actix_web::web::{Path, Payload};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use greenroom_access::web::read_body;
use greenroom_config as config;
use greenroom_telemetry::{Denied, RequestId};
use serde::{Deserialize, Serialize};

use super::api::{parse_answer, reached};
use super::attempts::{Attempt, Holder, LIFE};
use super::flow::Found;
use super::page::{self, Proof};
use super::{LoginError, LoginLink, code};
use crate::OAuthService;
use crate::client as oauth;

const VISITOR: &str = "login page";
/// The form has room for an access token.
const MAX_FORM_BYTES: usize = 64 << 10;

/// What the cookie of a link's page says of its browser. It is sealed for one attempt.
#[derive(Serialize, Deserialize)]
struct Visitor {
    /// The browser's code follows from this.
    secret: String,
    /// True if the browser asked for the link itself, with the user's key or token.
    is_user: bool,
}

impl Visitor {
    fn new(is_user: bool) -> Self {
        Self { secret: hex::encode(greenroom_util::random::<16>()), is_user }
    }

    fn of(request: &HttpRequest, attempt: &Attempt) -> Option<Self> {
        let sealed = Cookie::of(attempt).read(request.headers());
        OAuthService::of(request).sealer.open(&[VISITOR, &attempt.id], sealed.as_bytes())
    }

    fn store(
        &self,
        service: &OAuthService,
        cookie: &Cookie,
        response: HttpResponse,
    ) -> HttpResponse {
        cookie.set(&service.sealer.seal(&[VISITOR, cookie.attempt], self), response)
    }

    /// Returns the code that the page must show, or None if the browser is known to be the user's.
    fn missing_code(&self, attempt: &Attempt) -> Option<String> {
        let code = code::of_browser(&attempt.id, &self.secret);
        (!self.is_user && attempt.code.as_ref() != Some(&code)).then_some(code)
    }
}

impl OAuthService {
    /// Adds a cookie to the reply to a user's own request for a link. With it, the browser that made
    /// the request needs no further proof, provided that the link is on the same host.
    pub fn trust_browser(&self, link: &LoginLink, response: HttpResponse) -> HttpResponse {
        let cookie = Cookie { attempt: &link.id, base_url: &link.base_url };
        Visitor::new(true).store(self, &cookie, response)
    }
}

/// Each attempt has its own, so that two can be under way in one browser.
struct Cookie<'a> {
    attempt: &'a str,
    base_url: &'a str,
}

impl<'c> Cookie<'c> {
    fn of(attempt: &'c Attempt) -> Self {
        Self { attempt: &attempt.id, base_url: &attempt.base_url }
    }

    fn is_secure(&self) -> bool {
        self.base_url.starts_with("https:")
    }

    /// The prefix keeps a neighbouring host from planting one.
    fn name(&self) -> String {
        format!("{}greenroom-login-{}", if self.is_secure() { "__Host-" } else { "" }, self.attempt)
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

fn note_refusal(request: &HttpRequest, path: &str, error: &LoginError) {
    let (service, id) = (OAuthService::of(request), RequestId::of(request));
    // The request's own path may hold a link that still works.
    let denied = Denied { id, principal: None, path, reason: "login", error: error.to_string() };
    service.telemetry.denied(&denied);
}

async fn render(
    request: &HttpRequest,
    path: &str,
    work: impl Future<Output = Result<HttpResponse, LoginError>>,
) -> HttpResponse {
    work.await.unwrap_or_else(|error| {
        if error.status_code().is_client_error() {
            note_refusal(request, path, &error);
        }
        page::failure(&error)
    })
}

/// Uses nothing up, since chat apps fetch the links that they are shown.
pub async fn ask(request: HttpRequest, link: Path<String>) -> HttpResponse {
    render(&request, "/oauth/login", async {
        let service = OAuthService::of(&request);
        let Found { applicant, attempt } = Found::by_link(service, &link).await?;
        let visitor = Visitor::of(&request, &attempt).unwrap_or_else(|| Visitor::new(false));
        let proof = visitor.missing_code(&attempt).map(|code| Proof { code, error: None });
        Ok(visitor.store(service, &Cookie::of(&attempt), page::question(&applicant, proof)))
    })
    .await
}

/// A cookie also goes with a form from a neighbouring host or port, which these headers give away.
fn is_from_page(headers: &HeaderMap, base_url: &str) -> bool {
    let ours = url::Url::parse(base_url).map(|url| url.origin().ascii_serialization());
    headers.get(header::ORIGIN).is_none_or(|origin| ours.is_ok_and(|ours| *origin == ours))
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin")
}

/// Checks that the page's form holds a key or a token of the link's user.
async fn check_key(request: &HttpRequest, body: Payload, found: &Found) -> Result<(), LoginError> {
    let body =
        read_body(OAuthService::of(request).admission, request.headers(), body, MAX_FORM_BYTES)
            .await;
    let body = body.map_err(|_| LoginError::WrongKey)?;
    let key =
        url::form_urlencoded::parse(&body).find(|(name, key)| name == "key" && !key.is_empty());
    let (_, key) = key.ok_or(LoginError::Unproved)?;
    match OAuthService::of(request)
        .authenticator
        .identify_credential(request, key.trim(), &found.attempt.server)
        .await
    {
        Ok(pass) if pass.principal.id() == found.applicant.principal.id() => Ok(()),
        _ => Err(LoginError::WrongKey),
    }
}

pub async fn confirm(request: HttpRequest, link: Path<String>, body: Payload) -> HttpResponse {
    render(&request, "/oauth/login", async {
        let mut found = Found::by_link(OAuthService::of(&request), &link).await?;
        let visitor = Visitor::of(&request, &found.attempt)
            .filter(|_| is_from_page(request.headers(), &found.attempt.base_url))
            .ok_or(LoginError::Unconfirmed)?;
        if let Some(code) = visitor.missing_code(&found.attempt)
            && let Err(error) = check_key(&request, body, &found).await
        {
            note_refusal(&request, "/oauth/login", &error);
            return Ok(page::question(&found.applicant, Some(Proof { code, error: Some(error) })));
        }
        let secret = hex::encode(greenroom_util::random::<32>());
        let provider = found.confirm(Holder::Browser(config::digest(&secret))).await?;
        Ok(Cookie::of(&found.attempt).set(&secret, page::redirect(&provider)))
    })
    .await
}

pub async fn callback(request: HttpRequest) -> HttpResponse {
    render(&request, "/oauth/callback", async {
        let answer = parse_answer(request.query_string());
        let found = Found::by_answer(OAuthService::of(&request), &answer).await?;
        if found.is_held_by(&Holder::Terminal) {
            return Ok(page::paste_back(&found.applicant));
        }
        let attempt = found.attempt.clone();
        let holder = Holder::Browser(config::digest(Cookie::of(&attempt).read(request.headers())));
        if !found.is_held_by(&holder) {
            found.abandon().await?;
            return Err(LoginError::Stranger);
        }
        let applicant = found.finish(&holder, answer, RequestId::of(&request)).await?;
        Ok(Cookie::of(&attempt).set("", page::success(&applicant)))
    })
    .await
}

pub async fn client_metadata(request: HttpRequest) -> HttpResponse {
    HttpResponse::Ok().json(oauth::client_metadata(&reached(&request)))
}
