//! Builds the service in process, in front of a small provider on loopback.

use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::ServiceResponse;
use actix_web::test::{self, TestRequest};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use greenroom_access::{Accounting, Admission, Authenticator, Directory, Quota};
use greenroom_config::Config;
use greenroom_storage::{Counters, Day, Records, Store, Usage};
use greenroom_telemetry::{CallRecord, Telemetry};
use greenroom_util::clock;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::{Dependencies, LlmService};

/// The key that the gateway has for the provider.
pub const PROVIDER_KEY: &str = "the-providers-own-key";
const USER_KEY: &str = "the-key-of-alice-0123456789";

/// A request that the provider has received.
pub struct Received {
    pub authorization: String,
    pub body: Value,
}

/// A service with the provider `p`, and with the user alice in the group `eng`.
pub struct Harness {
    pub service: &'static LlmService,
    pub received: watch::Receiver<Vec<Received>>,
    provider_url: String,
    dir: TempDir,
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Answers a chat with 100 tokens in and 10 out. The model `silent` never answers.
async fn complete(
    request: HttpRequest,
    body: web::Json<Value>,
    received: web::Data<watch::Sender<Vec<Received>>>,
) -> HttpResponse {
    let authorization = request.headers().get("authorization").unwrap().to_str().unwrap().into();
    received.send_modify(|all| all.push(Received { authorization, body: body.clone() }));
    if body["model"] == "silent" {
        std::future::pending::<()>().await;
    }
    let message = json!({"role": "assistant", "content": "hi"});
    HttpResponse::Ok().json(json!({
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }))
}

fn start_provider() -> (String, watch::Receiver<Vec<Received>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, received) = watch::channel(Vec::new());
    let sender = web::Data::new(sender);
    let app = move || {
        App::new().app_data(sender.clone()).route("/v1/chat/completions", web::post().to(complete))
    };
    actix::spawn(HttpServer::new(app).workers(1).disable_signals().listen(listener).unwrap().run());
    (url, received)
}

fn load_config(dir: &TempDir, provider_url: &str, group: Value) -> Config {
    let config = json!({
        "providers": {"p": {
            "type": "openai",
            "baseUrl": provider_url,
            "apiKey": PROVIDER_KEY,
            "models": ["cheap", "dear", "silent"],
        }},
        "pricing": {"p/*": {"inputPerM": 1000, "outputPerM": 10_000}},
        "groups": {"eng": group},
        "users": [{"name": "alice", "group": "eng", "apiKey": USER_KEY}],
    });
    let path = dir.path().join("greenroom.json");
    std::fs::write(&path, config.to_string()).unwrap();
    greenroom_config::load(Some(&path)).unwrap()
}

impl Harness {
    /// Starts the provider and the service. `group` holds the rules and limits of `eng`.
    pub fn start(group: Value) -> Self {
        let (dir, (provider_url, received)) = (tempfile::tempdir().unwrap(), start_provider());
        let config = load_config(&dir, &provider_url, group);
        let store = leak(Store::open(&dir.path().join("data")).unwrap());
        let authenticator = leak(Authenticator::open(&config, store).unwrap());
        let accounting = Accounting {
            admission: leak(Admission::new(&config)),
            quota: leak(Quota::new(Counters::open(store, clock::now()).unwrap())),
            telemetry: leak(Telemetry::default()),
        };
        let records = Records::open(store, None);
        let service = LlmService::new(Dependencies { authenticator, accounting, records });
        service.commit(service.prepare(&config.llm, authenticator.directory().clone()));
        Self { service, received, provider_url, dir }
    }

    /// Does the first half of a reload. The service has the new config, and the authenticator has not.
    pub fn begin_reload(&self, group: Value) -> Arc<Directory> {
        let config = load_config(&self.dir, &self.provider_url, group);
        let directory = self.service.dependencies.authenticator.prepare(&config);
        self.service.commit(self.service.prepare(&config.llm, directory.clone()));
        directory
    }

    /// Sends alice's chat request to a path of the service's routes.
    pub async fn chat(&self, path: &str, model: &str) -> ServiceResponse {
        let app = App::new()
            .configure(|config| crate::chat_route(config, self.service))
            .configure(|config| crate::routes(config, self.service));
        let request = TestRequest::post()
            .uri(path)
            .insert_header(("authorization", format!("Bearer {USER_KEY}")))
            .set_json(json!({"model": model, "messages": [{"role": "user", "content": "hello"}]}));
        test::call_service(&test::init_service(app).await, request.to_request()).await
    }

    /// Returns the records of the calls that have ended.
    pub fn calls(&self) -> Vec<Arc<CallRecord>> {
        self.service.dependencies.accounting.telemetry.history.lock().calls()
    }

    /// Returns what has been charged for the one model that has been used.
    pub async fn charged(&self) -> Usage {
        let (counters, now) = (&self.service.dependencies.accounting.quota.counters, clock::now());
        let rows = counters.usage(Day::of(now)..=Day::of(now), now).await.unwrap();
        rows.into_iter().map(|row| row.usage).find(|usage| usage.input > 0).unwrap_or_default()
    }
}
