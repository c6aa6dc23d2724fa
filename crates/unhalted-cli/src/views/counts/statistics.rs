//! The mean and the standard error over the runs of `--repeat`.
//!
//! They use Welford's online algorithm: each value moves the mean by `delta / count`, where `delta` is its distance
//! from the old mean, and adds `delta * (value - new mean)` to the sum of squared deviations.

#[derive(Clone, Copy, Default)]
pub struct RunningStats {
    count: u64,
    mean: f64,
    squared_deviations: f64,
}

impl RunningStats {
    pub fn add_value(&mut self, value: f64) {
        self.count += 1;
        let delta = value - self.mean;
        self.mean += delta / self.count as f64;
        self.squared_deviations += delta * (value - self.mean);
    }

    /// Returns the mean, or `None` if there are no values.
    pub fn get_mean(&self) -> Option<f64> {
        (self.count > 0).then_some(self.mean)
    }

    /// Returns the standard error of the mean, or `None` for fewer than two values.
    pub fn get_standard_error(&self) -> Option<f64> {
        let count = self.count as f64;
        (self.count > 1).then(|| (self.squared_deviations / (count - 1.0) / count).sqrt())
    }

    /// Returns the standard error as a percentage of the mean, as perf shows it.
    pub fn get_standard_error_pct(&self) -> Option<f64> {
        let standard_error = self.get_standard_error()?;
        Some(if self.mean == 0.0 { 0.0 } else { 100.0 * standard_error / self.mean })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn computes_standard_error() {
        let mut stats = super::RunningStats::default();
        stats.add_value(90.0);
        stats.add_value(110.0);
        assert_eq!(stats.get_mean(), Some(100.0));
        assert_eq!(stats.get_standard_error_pct(), Some(10.0));
    }
}
