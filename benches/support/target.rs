//! A measured figure beside its limit.

use std::fmt;

pub struct Target {
    pub name: String,
    pub measured: f64,
    pub limit: f64,
    pub unit: &'static str,
    /// Whether the limit itself is too much.
    strict: bool,
}

impl Target {
    pub fn at_most(name: impl Into<String>, measured: f64, limit: f64, unit: &'static str) -> Self {
        Self { name: name.into(), measured, limit, unit, strict: false }
    }

    pub fn under(name: impl Into<String>, measured: f64, limit: f64, unit: &'static str) -> Self {
        Self { strict: true, ..Self::at_most(name, measured, limit, unit) }
    }

    pub fn is_met(&self) -> bool {
        if self.strict { self.measured < self.limit } else { self.measured <= self.limit }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, measured, limit, unit, strict } = self;
        let bound = if *strict { "under" } else { "at most" };
        let verdict = if self.is_met() { "met" } else { "MISSED" };
        let measured = (measured * 100.0).round() / 100.0;
        write!(formatter, "{verdict:<7}{name}: {measured}{unit} ({bound} {limit}{unit})")
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
