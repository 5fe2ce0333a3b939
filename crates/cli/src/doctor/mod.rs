//! Implements `greenroom doctor`, which tries every server of a config and says what to do about
//! those that fail.

mod curation;
mod finding;
mod gateway;
mod packages;
mod redis;
mod trial;

use std::io;

use serde_json::json;

use self::finding::{Finding, Verdict};
use self::gateway::LocalGateway;
use super::api::ApiArgs;
use super::connection::Routes;
use super::failure::{Exit, Failure, Outcome};
use super::output::{self, TextTable};

/// Checks Redis and each server, and compares the results with those of a running gateway.
pub async fn run(args: ApiArgs) -> Outcome {
    let (config, mut errors) = args.connection.config()?;
    let mut redis_warnings = Vec::new();
    if let Some(configured) = &config.redis {
        match redis::check(&configured.settings).await {
            Ok(warnings) => redis_warnings = warnings,
            Err(outage) => errors.push(format!("Redis is unavailable: {outage}")),
        }
    }
    let gateway = match args.open(Routes::Admin) {
        Ok(api) => {
            output::with_progress(|| "Asking the gateway".into(), LocalGateway::query(&api)).await
        }
        Err(error) if error.is::<Failure>() || errors.is_empty() => return Err(error),
        Err(_) => LocalGateway::Unavailable(
            Exit::Failed.because("it cannot be found with part of the config"),
        ),
    };

    let tried = config.servers.iter().filter(|spec| gateway.skip_reason(spec).is_none());
    let mut findings = trial::run(tried.cloned().collect(), config.protected()).await?;
    findings.extend(config.servers.iter().filter_map(|spec| gateway.skipped_finding(spec)));
    // Now they are in the order of the config's servers.
    findings.sort_by(|a, b| a.name.cmp(&b.name));
    for (finding, spec) in findings.iter_mut().zip(&config.servers) {
        finding.warnings.extend(gateway.disagreement(spec, finding.result));
        finding.warnings.extend(packages::unpinned(spec));
    }

    let warnings = [config.warnings.clone(), redis_warnings, gateway.differences(&config)].concat();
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
        output::print("The config has no servers.")?;
    } else {
        let titles = ["server", "result", "type", "era", "protocol", "tools", "start"];
        TextTable::new(&titles, findings.iter().map(Finding::row)).print()?;
    }
    for finding in findings {
        let error = finding.error.iter().map(|text| ("error", text.clone()));
        let advice = finding.advice.iter().map(|text| ("next step", text.clone()));
        let warnings = finding.warnings.iter().map(|text| ("warning", text.clone()));
        let fields: Vec<_> = error.chain(advice).chain(warnings).collect();
        output::print_section(&finding.name, &fields)?;
    }
    warnings.iter().try_for_each(|warning| output::print(&format!("\nwarning: {warning}")))
}
