//! Running statistics.

use crate::calls::Completed;

/// The count, sum, extremes and spread of a series, in constant space.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Statistics {
    pub(crate) count: u64,
    pub(crate) sum: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
    /// The sum of squared distances from the mean, kept by Welford's method.
    squares: f64,
}

impl Statistics {
    pub(crate) fn add(&mut self, value: f64) {
        let old_mean = self.mean();
        self.min = if self.count == 0 { value } else { self.min.min(value) };
        self.max = if self.count == 0 { value } else { self.max.max(value) };
        self.count += 1;
        self.sum += value;
        self.squares += (value - old_mean) * (value - self.mean());
    }

    pub(crate) fn mean(&self) -> f64 {
        self.sum / self.count.max(1) as f64
    }

    /// The sample standard deviation, or 0 for fewer than two values.
    pub(crate) fn deviation(&self) -> f64 {
        if self.count < 2 { 0.0 } else { (self.squares.max(0.0) / (self.count - 1) as f64).sqrt() }
    }
}

/// How many calls there were, and how long they took.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallTotals {
    pub(crate) count: u64,
    pub(crate) time_s: f64,
    pub(crate) partial: u64,
}

impl CallTotals {
    pub(crate) fn add(&mut self, call: &Completed<'_>) {
        self.count += 1;
        self.time_s += call.seconds();
        self.partial += u64::from(call.is_partial);
    }
}

/// A sum of sizes, some of which may be unknown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bytes {
    pub(crate) known: u64,
    has_unknown: bool,
}

impl Bytes {
    pub(crate) fn add(&mut self, bytes: Option<u64>) {
        self.known = self.known.saturating_add(bytes.unwrap_or(0));
        self.has_unknown |= bytes.is_none();
    }

    pub(crate) fn total(self) -> Option<u64> {
        (!self.has_unknown).then_some(self.known)
    }
}

/// `part` as a percentage of `whole`, unless there is no whole.
pub(crate) fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_deviation_is_the_samples() {
        let mut series = super::Statistics::default();
        [2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0].into_iter().for_each(|value| series.add(value));
        assert_eq!((series.count, series.mean(), series.min, series.max), (8, 5.0, 2.0, 9.0));
        assert!((series.deviation() - (32.0f64 / 7.0).sqrt()).abs() < 1e-12);
    }
}
