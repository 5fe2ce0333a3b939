//! Compares measured figures with their limits.

use std::fmt;

/// A measured figure and the limit that it must meet.
pub struct Target {
    pub name: String,
    pub measured: f64,
    pub limit: f64,
    pub unit: &'static str,
    bound: Bound,
}

/// The side of its limit on which a figure must be.
enum Bound {
    AtMost,
    Under,
    AtLeast,
}

impl Target {
    /// Creates a target that is met up to and including the limit.
    pub fn at_most(name: impl Into<String>, measured: f64, limit: f64, unit: &'static str) -> Self {
        Self { name: name.into(), measured, limit, unit, bound: Bound::AtMost }
    }

    /// Creates a target that is met only below the limit.
    pub fn under(name: impl Into<String>, measured: f64, limit: f64, unit: &'static str) -> Self {
        Self { bound: Bound::Under, ..Self::at_most(name, measured, limit, unit) }
    }

    /// Creates a target that is met at the limit and above it.
    pub fn at_least(
        name: impl Into<String>,
        measured: f64,
        limit: f64,
        unit: &'static str,
    ) -> Self {
        Self { bound: Bound::AtLeast, ..Self::at_most(name, measured, limit, unit) }
    }

    /// Returns whether the figure meets the limit.
    pub fn is_met(&self) -> bool {
        match self.bound {
            Bound::AtMost => self.measured <= self.limit,
            Bound::Under => self.measured < self.limit,
            Bound::AtLeast => self.measured >= self.limit,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, measured, limit, unit, bound } = self;
        let bound = match bound {
            Bound::AtMost => "at most",
            Bound::Under => "under",
            Bound::AtLeast => "at least",
        };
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
