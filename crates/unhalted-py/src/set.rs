//! `unhalted.EventSet`.

use crate::{Result, create_dict, parse_event_list};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString};
use unhalted_collect::Target;

/// Events that are started, read and stopped together.
///
/// By default it counts the thread that created it. `pid` counts a process and its descendants instead, and `cpus`
/// everything that runs on a list of CPUs such as "0-3,8", or on "all".
#[pyclass(module = "unhalted")]
pub struct EventSet {
    inner: unhalted_collect::EventSet,
    /// The names as they were given, which opening may change.
    keys: Vec<Py<PyString>>,
}

#[pymethods]
impl EventSet {
    #[new]
    #[pyo3(signature = (names, *, pid = None, cpus = None))]
    fn new(py: Python, names: &Bound<PyAny>, pid: Option<u32>, cpus: Option<&str>) -> Result<Self> {
        let mut inner = unhalted_collect::EventSet::new(match (pid, cpus) {
            (None, None) => Target::Thread,
            (Some(pid), None) => Target::Processes(vec![pid]),
            (None, Some(all)) if all.trim().eq_ignore_ascii_case("all") => Target::AllCpus,
            (None, Some(list)) => Target::Cpus(list.parse()?),
            (Some(_), Some(_)) => return Err(PyValueError::new_err("pid and cpus cannot both be given").into()),
        });
        inner.add(&parse_event_list(names)?)?;
        let keys = inner.events().iter().map(|event| PyString::intern(py, event.name()).unbind()).collect();
        py.detach(|| inner.open())?;
        Ok(Self { inner, keys })
    }

    /// Starts counting from zero.
    fn start(&mut self) -> Result<()> {
        Ok(self.inner.start()?)
    }

    /// Returns each event's count since the start or the last reset; None where it is unknown.
    fn read<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        Ok(create_dict(py, &self.keys, self.inner.values()?)?)
    }

    /// Resets the counts to zero, and continues counting.
    fn reset(&mut self) -> Result<()> {
        Ok(self.inner.reset()?)
    }

    /// Stops counting, and returns the counts. read() returns the same until the next start.
    fn stop<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        self.inner.stop()?;
        self.read(py)
    }

    /// Each event's unit, such as "ns"; empty for a plain count.
    #[getter]
    fn units<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        IntoPyDict::into_py_dict(
            self.keys.iter().zip(self.inner.events().iter().map(unhalted_collect::Event::integer_unit)),
            py,
        )
    }

    /// The reason for each event that cannot be counted.
    #[getter]
    fn unsupported<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let get_reason = |(index, key)| Some((key, self.inner.why_unsupported(index)?.to_string()));
        IntoPyDict::into_py_dict(self.keys.iter().enumerate().filter_map(get_reason), py)
    }

    fn __enter__(mut this: PyRefMut<Self>) -> Result<PyRefMut<Self>> {
        this.start().map(|()| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, _exception: &Bound<pyo3::types::PyTuple>) -> Result<()> {
        match self.inner.stop() {
            // It has been stopped inside the block.
            Ok(_) | Err(unhalted_model::Error::Misuse(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
