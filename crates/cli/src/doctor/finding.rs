//! Defines what `doctor` reports about one server.

use serde::Serialize;

use crate::output::{Cell, Severity};

/// The result of checking a server.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Failed,
    #[default]
    Skipped,
}

/// Everything that was found out about a server. This is also its JSON form.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub name: String,
    pub result: Verdict,
    pub transport: Option<String>,
    pub era: Option<&'static str>,
    pub protocol_version: Option<String>,
    pub tools: Option<usize>,
    pub start_ms: Option<u128>,
    pub error: Option<String>,
    pub advice: Option<String>,
    pub warnings: Vec<String>,
}

impl Finding {
    /// Returns the server's row in the table.
    pub fn row(&self) -> Vec<Cell> {
        let (result, severity) = match self.result {
            Verdict::Ok => ("ok", Severity::Ok),
            Verdict::Failed => ("failed", Severity::Error),
            Verdict::Skipped => ("skipped", Severity::Warning),
        };
        vec![
            Cell::text(&self.name),
            Cell::text(result).colored(severity),
            Cell::optional(self.transport.as_deref()),
            Cell::optional(self.era),
            Cell::optional(self.protocol_version.as_deref()),
            Cell::number(self.tools),
            Cell::number(self.start_ms.map(|millis| format!("{millis} ms"))),
        ]
    }
}
