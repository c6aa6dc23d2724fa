//! The native part of `unhalted.Regions`.

use crate::{Result, create_dict, parse_event_list};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

/// A path, a thread, the calls, the wall time, the counts, and the names of those that are scaled.
type TotalRow<'py> = (String, Option<u32>, u64, u64, Bound<'py, PyDict>, Vec<String>);

#[pyclass(module = "unhalted._native", frozen)]
pub struct Regions(unhalted_collect::Regions);

#[pymethods]
impl Regions {
    #[new]
    fn new(names: &Bound<PyAny>) -> Result<Self> {
        Ok(Self(unhalted_collect::Regions::new(&parse_event_list(names)?)?))
    }

    fn begin(&self, name: &str) -> Result<()> {
        Ok(self.0.begin(name)?)
    }

    fn end(&self, name: &str) -> Result<()> {
        Ok(self.0.end(name)?)
    }

    fn totals<'py>(&self, py: Python<'py>, by_thread: bool) -> Result<Vec<TotalRow<'py>>> {
        let summary = self.0.summary()?;
        let keys: Vec<_> = summary.events.iter().map(|(name, _)| PyString::new(py, name).unbind()).collect();
        let mut rows = Vec::new();
        for total in if by_thread { &summary.by_thread } else { &summary.totals } {
            let counts = create_dict(py, &keys, &total.values)?;
            let estimated = summary.events.iter().zip(&total.is_estimate).filter(|(_, is_estimate)| **is_estimate);
            let estimated_names = estimated.map(|((name, _), _)| name.clone()).collect();
            rows.push((total.path.join("/"), total.thread, total.calls, total.elapsed.0, counts, estimated_names));
        }
        Ok(rows)
    }

    fn table(&self) -> Result<String> {
        Ok(self.0.summary()?.to_string())
    }
}
