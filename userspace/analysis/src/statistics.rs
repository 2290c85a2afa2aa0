//! Running statistics.

use bprof_recording::Nanos;

use crate::calls::Completed;

/// The count, sum, extremes and spread of a series, in constant space.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    /// How many values there are.
    pub count: u64,
    /// Their sum.
    pub sum: f64,
    /// The least.
    pub min: f64,
    /// The largest.
    pub max: f64,
    /// The sum of squared distances from the mean, kept by Welford's method.
    squares: f64,
    /// What `sum` has beyond the values: the parts that were run here of tasks that ended elsewhere,
    /// less those that were run elsewhere of tasks that ended here.
    surplus: f64,
}

impl Statistics {
    /// That of `count` equal values with this sum.
    pub(crate) fn of_equal(count: u64, sum: f64) -> Self {
        let each = sum / count.max(1) as f64;
        Self { count, sum, min: each, max: each, squares: 0.0, surplus: 0.0 }
    }

    /// The sum of the values' squares.
    pub fn sum_of_squares(&self) -> f64 {
        self.squares.max(0.0) + (self.sum - self.surplus) * self.mean()
    }

    pub(crate) fn add(&mut self, value: f64) {
        let old_mean = self.mean();
        self.min = if self.count == 0 { value } else { self.min.min(value) };
        self.max = if self.count == 0 { value } else { self.max.max(value) };
        self.count += 1;
        self.sum += value;
        self.squares += (value - old_mean) * (value - self.mean());
    }

    /// Adds the time of a part of an untied task. The last part makes a value of the whole task's time.
    pub(crate) fn add_part(&mut self, seconds: f64, earlier: Nanos, is_continued: bool) {
        let surplus = if is_continued { seconds } else { -earlier.seconds() };
        if !is_continued {
            self.add(seconds + earlier.seconds());
        }
        (self.sum, self.surplus) = (self.sum + surplus, self.surplus + surplus);
    }

    /// The statistics of both series together.
    pub fn merged(self, other: Self) -> Self {
        let (sum, surplus) = (self.sum + other.sum, self.surplus + other.surplus);
        if self.count == 0 || other.count == 0 {
            return Self { sum, surplus, ..if self.count == 0 { other } else { self } };
        }
        let (count, distance) = (self.count + other.count, other.mean() - self.mean());
        let squares = self.squares
            + other.squares
            + distance * distance * self.count as f64 * other.count as f64 / count as f64;
        Self {
            count,
            sum,
            surplus,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            squares,
        }
    }

    pub(crate) fn population_deviation(&self) -> f64 {
        (self.squares.max(0.0) / self.count.max(1) as f64).sqrt()
    }

    /// The mean, or 0 for no values.
    pub fn mean(&self) -> f64 {
        (self.sum - self.surplus) / self.count.max(1) as f64
    }

    /// The sample standard deviation, or 0 for fewer than two values.
    pub fn deviation(&self) -> f64 {
        if self.count < 2 { 0.0 } else { (self.squares.max(0.0) / (self.count - 1) as f64).sqrt() }
    }
}

impl FromIterator<f64> for Statistics {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut statistics = Self::default();
        values.into_iter().for_each(|value| statistics.add(value));
        statistics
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
    fn two_series_merge_into_one_with_both_deviations() {
        let halves = [&[2.0, 4.0, 4.0][..], &[4.0, 5.0, 5.0, 7.0, 9.0]]
            .map(|half| super::Statistics::from_iter(half.iter().copied()));
        let series = halves[0].merged(halves[1]);
        assert!((series.population_deviation() - 2.0).abs() < 1e-12);
        assert_eq!((series.count, series.mean(), series.min, series.max), (8, 5.0, 2.0, 9.0));
        assert!((series.deviation() - (32.0f64 / 7.0).sqrt()).abs() < 1e-12);
    }
}
