//! Prometheus metrics. No label takes a value that a client made up, and tools are capped, so the
//! number of series is bounded by the config.

use std::collections::BTreeMap;

use foldhash::HashSet;
use greenroom_actors::State;
use greenroom_storage::Tally;
use parking_lot::RwLock;
use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use super::CallRecord;
use crate::gateway::Gateway;

const MOST_TOOLS: usize = 2000;
const OTHER_TOOL: &str = "(other)";
const SECONDS: [f64; 12] =
    [0.001, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    durations: HistogramVec,
    refusals: IntCounterVec,
    dropped: IntCounterVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    unpriced: IntCounterVec,
    estimated: IntCounterVec,
    /// The tools and models that have series of their own.
    tools: RwLock<HashSet<String>>,
}

/// The definitions are constants, so any fault in one shows in every test.
fn define<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a valid metric");
    registry.register(Box::new(metric.clone())).expect("a metric with a name of its own");
    metric
}

fn counter(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    define(registry, IntCounterVec::new(Opts::new(name, help).namespace("greenroom"), labels))
}

fn gauge(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    define(registry, IntGaugeVec::new(Opts::new(name, help).namespace("greenroom"), labels))
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let cost =
            Opts::new("greenroom_llm_cost_usd_total", "What calls to priced models have cost");
        let durations = HistogramOpts::new(
            "greenroom_request_duration_seconds",
            "Time from a request to its reply",
        );
        Self {
            requests: counter(
                &registry,
                "requests_total",
                "Requests, by how they ended",
                &["method", "server", "tool", "outcome"],
            ),
            durations: define(
                &registry,
                HistogramVec::new(durations.buckets(SECONDS.into()), &["method", "server", "tool"]),
            ),
            refusals: counter(
                &registry,
                "refusals_total",
                "Requests that the gateway itself refused",
                &["reason"],
            ),
            dropped: counter(
                &registry,
                "telemetry_dropped_total",
                "Spans and audit entries that were lost",
                &["kind"],
            ),
            tokens: counter(
                &registry,
                "llm_tokens_total",
                "Tokens, each counted as one kind",
                &["model", "kind"],
            ),
            cost: define(&registry, CounterVec::new(cost, &["model"])),
            unpriced: counter(
                &registry,
                "llm_unpriced_requests_total",
                "Model calls that are not in the cost",
                &["model"],
            ),
            estimated: counter(
                &registry,
                "llm_estimated_requests_total",
                "Model calls whose tokens were estimated",
                &["model"],
            ),
            tools: RwLock::default(),
            registry,
        }
    }
}

impl Metrics {
    pub fn count_call(&self, call: &CallRecord) {
        let tool = call.tool.as_deref().map_or("", |tool| {
            if call.labels.tool_is_listed && self.has_room_for(tool) { tool } else { OTHER_TOOL }
        });
        let labels = [
            call.labels.method,
            call.server.as_deref().unwrap_or_default(),
            tool,
            call.outcome.label(),
        ];
        self.requests.with_label_values(&labels).inc();
        self.durations.with_label_values(&labels[..3]).observe(call.duration_ms / 1000.0);
        if let Some(reason) = call.labels.refusal {
            self.count_refusal(reason);
        }
    }

    pub fn count_usage(&self, model: &str, used: &Tally) {
        let model = if self.has_room_for(model) { model } else { OTHER_TOOL };
        let kinds = [
            ("input", used.input),
            ("output", used.output),
            ("cache_read", used.cache_read),
            ("cache_write", used.cache_write),
        ];
        for (kind, count) in kinds.into_iter().filter(|(_, count)| *count > 0) {
            self.tokens.with_label_values(&[model, kind]).inc_by(count);
        }
        match used.dollars() {
            Some(dollars) => self.cost.with_label_values(&[model]).inc_by(dollars),
            None => self.unpriced.with_label_values(&[model]).inc(),
        }
        if used.estimated > 0 {
            self.estimated.with_label_values(&[model]).inc();
        }
    }

    fn has_room_for(&self, tool: &str) -> bool {
        let (known, full) = {
            let tools = self.tools.read();
            (tools.contains(tool), tools.len() >= MOST_TOOLS)
        };
        if !known && !full {
            self.tools.write().insert(tool.to_owned());
        }
        known || !full
    }

    pub fn count_refusal(&self, reason: &str) {
        self.refusals.with_label_values(&[reason]).inc();
    }

    pub fn dropped(&self, kind: &str) -> prometheus::IntCounter {
        self.dropped.with_label_values(&[kind])
    }

    /// What the servers are doing is read afresh, so a removed one leaves no stale series.
    pub fn render(
        &self,
        gateway: &Gateway,
        states: &BTreeMap<String, String>,
    ) -> prometheus::Result<String> {
        let now = Registry::new();
        let state = gauge(
            &now,
            "server_state",
            "1 for the state that a server is in",
            &["server", "state"],
        );
        let restarts =
            counter(&now, "server_restarts_total", "Restarts, for any cause", &["server"]);
        let in_flight = gauge(&now, "server_in_flight", "Calls under way", &["server"]);
        let tools = gauge(&now, "server_tools", "Tools in a server's catalog", &["server"]);
        let withheld = gauge(&now, "server_withheld", "Changes that await approval", &["server"]);
        for server in &gateway.live.load().servers {
            let (name, status) = (server.spec.name.as_str(), server.backend.status());
            let current = states.get(name).map_or(status.state.name(), String::as_str);
            for each in State::ALL {
                state.with_label_values(&[name, each.name()]).set((each.name() == current).into());
            }
            restarts.with_label_values(&[name]).inc_by(status.restarts);
            in_flight.with_label_values(&[name]).set(status.in_flight as i64);
            tools.with_label_values(&[name]).set(status.tools as i64);
            if let Some(count) = crate::approval::withheld(server) {
                withheld.with_label_values(&[name]).set(count as i64);
            }
        }
        let healthy =
            gauge(&now, "provider_healthy", "0 while a provider keeps failing", &["provider"]);
        for provider in &gateway.live.load().providers {
            healthy
                .with_label_values(&[&provider.spec.name])
                .set((provider.report().state == "healthy").into());
        }
        let health = gateway.telemetry.health();
        let single = |name, help, value: i64| {
            gauge(&now, name, help, &[]).with_label_values::<&str>(&[]).set(value);
        };
        let flag = |name, help, value: bool| single(name, help, value.into());
        flag(
            "config_reload_ok",
            "0 if the last reload was rejected",
            health.reload.is_none_or(|it| it.error.is_none()),
        );
        flag(
            "store_ok",
            "0 while the data directory cannot be written",
            health.store_error.is_none(),
        );
        if let Some(redis) = gateway.cluster.map(|it| it.redis_health()) {
            flag("redis_up", "0 while Redis is unavailable", redis.error.is_none());
            let help = "When Redis was found to have lost its state, or 0";
            let lost_at = redis.state_lost_at.unwrap_or(0) / 1000;
            single("redis_state_lost_timestamp_seconds", help, lost_at as i64);
        }
        if let Some(cluster) = gateway.cluster {
            let help = "The nodes that this one knows of, itself included";
            single("cluster_nodes", help, cluster.peers().len() as i64 + 1);
        }
        TextEncoder::new().encode_to_string(&[self.registry.gather(), now.gather()].concat())
    }
}
