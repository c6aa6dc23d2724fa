//! Welch's t-test at the 1% level, on the batches of one run or on several runs.

pub const MIN_BATCH_COUNT: usize = 3;
/// Degrees of freedom, and their two-sided critical value of t. Its logarithm is nearly linear in their reciprocal.
const CRITICAL_T_VALUES: [(f64, f64); 12] = [
    (1.0, 63.657),
    (2.0, 9.925),
    (3.0, 5.841),
    (4.0, 4.604),
    (5.0, 4.032),
    (6.0, 3.707),
    (7.0, 3.499),
    (8.0, 3.355),
    (9.0, 3.250),
    (15.0, 2.947),
    (30.0, 2.750),
    (f64::INFINITY, 2.576),
];

/// A value of one side, and the measurements that show its variance.
#[derive(Clone, Default)]
pub struct Samples {
    pub overall: Option<f64>,
    pub values: Vec<f64>,
    /// Whether `values` are of whole runs, and not of the batches of one.
    pub are_runs: bool,
}

impl Samples {
    pub fn from_batches(overall: Option<f64>, values: Vec<f64>) -> Self {
        Self { overall, values, are_runs: false }
    }

    /// Returns the only one of `runs`, or else their mean, which is unknown if the value of any run is.
    pub fn from_runs(runs: impl IntoIterator<Item = Self>) -> Self {
        let mut runs = Vec::from_iter(runs);
        if runs.len() < 2 {
            return runs.pop().unwrap_or_default();
        }
        match runs.iter().map(|run| run.overall).collect::<Option<Vec<_>>>() {
            Some(values) => Self { overall: Some(compute_mean(&values)), values, are_runs: true },
            None => Self::default(),
        }
    }

    /// Whether the value exceeds `limit` in each run.
    pub fn always_exceeds(&self, limit: f64) -> bool {
        self.overall > Some(limit) && (!self.are_runs || self.values.iter().all(|value| *value > limit))
    }

    fn compute_variance_of_mean(&self) -> Option<f64> {
        if !self.are_runs && self.values.len() < MIN_BATCH_COUNT {
            return None;
        }
        let count = self.values.len() as f64;
        let mean = compute_mean(&self.values);
        Some(self.values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0) / count)
    }
}

fn compute_mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn interpolate_critical_t(degrees_of_freedom: f64) -> f64 {
    let upper_index = CRITICAL_T_VALUES.partition_point(|(degrees, _)| *degrees < degrees_of_freedom).max(1);
    let (lower_degrees, lower_t) = CRITICAL_T_VALUES[upper_index - 1];
    let (upper_degrees, upper_t) = CRITICAL_T_VALUES[upper_index];
    let fraction =
        (lower_degrees.recip() - degrees_of_freedom.recip()) / (lower_degrees.recip() - upper_degrees.recip());
    lower_t * (upper_t / lower_t).powf(fraction)
}

/// Returns the largest difference between `sides` that is not significant; `None` if a side has too few values.
pub fn compute_noise(sides: &[Samples; 2]) -> Option<f64> {
    let [a, b] = [sides[0].compute_variance_of_mean()?, sides[1].compute_variance_of_mean()?];
    let [a_degrees, b_degrees] = sides.each_ref().map(|side| side.values.len() as f64 - 1.0);
    let degrees_of_freedom = if sides.iter().all(|side| side.are_runs) && a + b > 0.0 {
        // The Welch-Satterthwaite equation.
        (a + b).powi(2) / (a.powi(2) / a_degrees + b.powi(2) / b_degrees)
    } else {
        // Batches are not quite independent, so this assumes that one side has all the variance.
        a_degrees.min(b_degrees)
    };
    Some(interpolate_critical_t(degrees_of_freedom) * (a + b).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_t_matches_tables() {
        for (degrees, expected) in [(1.0, 63.657), (4.0, 4.604), (12.0, 3.055), (20.0, 2.845), (120.0, 2.617)] {
            let actual = interpolate_critical_t(degrees);
            assert!((actual - expected).abs() < 0.005, "{degrees}: {actual}");
        }
    }

    #[test]
    fn degrees_of_freedom_depend_on_variances() {
        let create_side =
            |values: [f64; 3]| Samples::from_runs(values.map(|value| Samples::from_batches(Some(value), Vec::new())));
        let equal_noise = compute_noise(&[[1.0, 2.0, 3.0], [7.0, 8.0, 9.0]].map(create_side)).unwrap();
        assert!((equal_noise - 4.604 * (2.0f64 / 3.0).sqrt()).abs() < 1e-6, "{equal_noise}");
        let unequal_noise = compute_noise(&[[1.0, 2.0, 3.0], [8.0; 3]].map(create_side)).unwrap();
        assert!((unequal_noise - 9.925 / 3.0f64.sqrt()).abs() < 1e-6, "{unequal_noise}");
    }
}
