//! The `telemetry` section.

use super::error::Result;
use super::field::Field;
use super::model::TelemetrySettings;
use super::table::{Keys, Section};
use super::{keys, transport};

const KEYS: Keys = &["otlpEndpoint", "otlpHeaders", "auditLog", "auditArguments", "metricsKey"];
const TRACES: &str = "/v1/traces";

pub fn read(field: Field) -> Result<TelemetrySettings> {
    let table = Section::new(field, KEYS)?;
    let mut telemetry = TelemetrySettings {
        traces_url: table.get("otlpEndpoint", Field::url)?,
        audit_log: table.get("auditLog", Field::path)?,
        metrics_key: table
            .get("metricsKey", |field| keys::revocable(field, "the metrics key", keys::read))?
            .flatten(),
        ..TelemetrySettings::default()
    };
    table.set("otlpHeaders", &mut telemetry.otlp_headers, transport::headers)?;
    table.set("auditArguments", &mut telemetry.audit_arguments, Field::flag)?;
    if let Some(url) = &mut telemetry.traces_url {
        let root = url.path().trim_end_matches('/').trim_end_matches(TRACES).to_owned();
        url.set_path(&(root + TRACES));
        transport::move_credentials(url, &mut telemetry.otlp_headers);
    }
    Ok(telemetry)
}
