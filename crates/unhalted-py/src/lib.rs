//! The native half of the Python package. `python/unhalted/_native.pyi` has its type stubs and docstrings.

mod columns;
mod regions;
mod set;

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use unhalted_model::Error;

/// Lets `?` turn the library's errors into Python's.
struct PythonError(PyErr);

type Result<T> = std::result::Result<T, PythonError>;

impl From<Error> for PythonError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self(match &error {
            Error::Misuse(_) | Error::WrongThread | Error::AfterFork => PyRuntimeError::new_err(message),
            // With its errno, so that Python selects a subclass such as FileNotFoundError.
            Error::Read { error: cause, .. } => PyOSError::new_err((cause.raw_os_error(), message)),
            _ if error.is_bad_input() || matches!(error, Error::BadRecording { .. }) => PyValueError::new_err(message),
            _ => PyOSError::new_err(message),
        })
    }
}

impl From<PyErr> for PythonError {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<std::io::Error> for PythonError {
    fn from(error: std::io::Error) -> Self {
        Self(error.into())
    }
}

impl From<PythonError> for PyErr {
    fn from(PythonError(error): PythonError) -> Self {
        error
    }
}

/// Joins `names`, a string or an iterable of strings, into one comma-separated list.
fn parse_event_list(names: &Bound<PyAny>) -> PyResult<String> {
    if names.is_instance_of::<PyString>() {
        return names.extract();
    }
    Ok(names.try_iter()?.map(|name| name?.extract()).collect::<PyResult<Vec<String>>>()?.join(","))
}

fn create_dict<'py>(py: Python<'py>, keys: &[Py<PyString>], values: &[Option<u64>]) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (key, value) in keys.iter().zip(values) {
        dict.set_item(key.bind(py), value)?;
    }
    Ok(dict)
}

#[pyfunction]
fn events() -> Vec<(String, String, String, Vec<String>)> {
    let listings = unhalted_collect::Catalog::new(&unhalted_collect::Root::default()).list().into_iter();
    listings.map(|listing| (listing.name, listing.integer_unit, listing.description, listing.aliases)).collect()
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<set::EventSet>()?;
    module.add_class::<regions::Regions>()?;
    module.add_function(wrap_pyfunction!(events, module)?)?;
    module.add_function(wrap_pyfunction!(columns::columns, module)?)
}
