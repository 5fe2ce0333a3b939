//! Compares measured figures with their limits.

use std::fmt;

/// A measured figure and the limit that it must meet.
pub struct Target {
    pub name: String,
    pub measured: f64,
    pub limit: f64,
    pub unit: &'static str,
    /// True if a figure equal to the limit misses the target.
    strict: bool,
}

impl Target {
    /// Creates a target that is met up to and including the limit.
    pub fn at_most(name: impl Into<String>, measured: f64, limit: f64, unit: &'static str) -> Self {
        Self { name: name.into(), measured, limit, unit, strict: false }
    }

    /// Creates a target that is met only below the limit.
    pub fn under(name: impl Into<String>, measured: f64, limit: f64, unit: &'static str) -> Self {
        Self { strict: true, ..Self::at_most(name, measured, limit, unit) }
    }

    /// Returns whether the figure meets the limit.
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

/// Returns the median of the values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
