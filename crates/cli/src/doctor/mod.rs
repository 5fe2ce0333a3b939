//! `greenroom doctor`: tries every server of a config, and says what to do about those that fail.

mod curation;
mod packages;
mod redis;
mod service;
mod trial;

use std::io;

use serde::Serialize;
use serde_json::json;

use self::service::Service;
use super::Outcome;
use super::api::ApiArgs;
use super::connection::Routes;
use super::failure::{Exit, Failure};
use super::output::{self, Cell, Mood, TextTable};

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Failed,
    #[default]
    Skipped,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    name: String,
    result: Verdict,
    transport: Option<String>,
    era: Option<&'static str>,
    protocol_version: Option<String>,
    tools: Option<usize>,
    start_ms: Option<u128>,
    error: Option<String>,
    advice: Option<String>,
    warnings: Vec<String>,
}

pub async fn run(args: ApiArgs) -> Outcome {
    let (config, mut errors) = args.connection.config()?;
    let mut of_redis = Vec::new();
    if let Some(configured) = &config.redis {
        match redis::check(&configured.settings).await {
            Ok(warnings) => of_redis = warnings,
            Err(outage) => errors.push(format!("Redis is unavailable: {outage}")),
        }
    }
    let service = match args.open(Routes::Admin) {
        Ok(api) => output::waiting(|| "Asking the gateway".into(), Service::ask(&api)).await,
        Err(error) if error.is::<Failure>() || errors.is_empty() => return Err(error),
        Err(_) => {
            Service::Closed(Exit::Failed.because("it cannot be found with part of the config"))
        }
    };

    let tried = config.servers.iter().filter(|spec| service.objection(spec).is_none());
    let mut findings = trial::run(tried.cloned().collect(), config.protected()).await?;
    findings.extend(config.servers.iter().filter_map(|spec| service.in_place_of_trial(spec)));
    // Now they are in the order of the config's servers.
    findings.sort_by(|a, b| a.name.cmp(&b.name));
    for (finding, spec) in findings.iter_mut().zip(&config.servers) {
        finding.warnings.extend(service.contradiction(spec, finding.result));
        finding.warnings.extend(packages::unpinned(spec));
    }

    let warnings = [config.warnings.clone(), of_redis, service.differences(&config)].concat();
    if args.json {
        output::json(&json!({"servers": findings, "errors": errors, "warnings": warnings}))?;
    } else {
        print(&findings, &warnings)?;
    }

    let failed = findings.iter().filter(|finding| finding.result == Verdict::Failed).count();
    let all = output::count(findings.len(), "server");
    let summary = (failed > 0).then(|| format!("{failed} of {all} failed"));
    let problems: Vec<_> = summary.into_iter().chain(errors).collect();
    if problems.is_empty() { Ok(()) } else { Err(Exit::Failed.because(problems.join("\n")).into()) }
}

fn print(findings: &[Finding], warnings: &[String]) -> io::Result<()> {
    if findings.is_empty() {
        output::say("The config has no servers.")?;
    } else {
        let titles = ["server", "result", "type", "era", "protocol", "tools", "start"];
        TextTable::new(&titles, findings.iter().map(Finding::row)).print()?;
    }
    for finding in findings {
        let error = finding.error.iter().map(|text| ("error", text.clone()));
        let advice = finding.advice.iter().map(|text| ("next step", text.clone()));
        let warnings = finding.warnings.iter().map(|text| ("warning", text.clone()));
        let facts: Vec<_> = error.chain(advice).chain(warnings).collect();
        output::facts_of(&finding.name, &facts)?;
    }
    warnings.iter().try_for_each(|warning| output::say(&format!("\nwarning: {warning}")))
}

impl Finding {
    fn row(&self) -> Vec<Cell> {
        let (result, mood) = match self.result {
            Verdict::Ok => ("ok", Mood::Good),
            Verdict::Failed => ("failed", Mood::Bad),
            Verdict::Skipped => ("skipped", Mood::Doubtful),
        };
        vec![
            Cell::text(&self.name),
            Cell::text(result).colored(mood),
            Cell::maybe(self.transport.as_deref()),
            Cell::maybe(self.era),
            Cell::maybe(self.protocol_version.as_deref()),
            Cell::number(self.tools),
            Cell::number(self.start_ms.map(|millis| format!("{millis} ms"))),
        ]
    }
}
