//! Prints the part of `greenroom status` that shows how full the gateway is, and who fills it.

use std::io;

use bytesize::ByteSize;
use greenroom_api::ResourceUsage;

use super::output::{self, Cell, Severity, TextTable};

/// Prints a row for each resource. A server's `maxInFlight` has one only once it is or was in demand.
pub fn print(resources: &[ResourceUsage]) -> io::Result<()> {
    if resources.is_empty() {
        return Ok(());
    }
    let shown = resources.iter().filter(|it| it.server.is_none() || it.used > 0 || it.shed > 0);
    output::print("")?;
    TextTable::new(&["resource", "used", "limit", "shed", "held most by"], shown.map(row)).print()
}

fn row(usage: &ResourceUsage) -> Vec<Cell> {
    let amount = |amount: usize| match usage.resource.ends_with("Bytes") {
        true => ByteSize(amount as u64).to_string(),
        false => amount.to_string(),
    };
    let name = match &usage.server {
        Some(server) => format!("{} of {server}", usage.resource),
        None => usage.resource.clone(),
    };
    let used = Cell::number(Some(amount(usage.used)));
    let is_nearly_full = usage.used >= usage.limit - usage.limit / 10;
    let holders = usage.heaviest.iter().map(|it| format!("{} ({})", it.user, amount(it.held)));
    let holders = Some(Vec::from_iter(holders).join(", ")).filter(|text| !text.is_empty());
    vec![
        Cell::text(&name),
        if is_nearly_full { used.colored(Severity::Warning) } else { used },
        Cell::number(Some(amount(usage.limit))),
        Cell::number(Some(usage.shed)),
        Cell::optional(holders.as_deref()),
    ]
}
