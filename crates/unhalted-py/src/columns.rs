//! Reads recordings into one Python list for each column.

use crate::{PythonError, Result};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use unhalted_analysis::table::{Content, Table};
use unhalted_analysis::{Cut, Recordings};
use unhalted_model::Nanos;
use unhalted_model::metrics::Value;

struct ColumnLists<'py> {
    py: Python<'py>,
    /// `None` for a column that is not requested. Each keeps its last value, so that equal ones can share an object.
    columns: Vec<Option<(Value, Vec<Bound<'py, PyAny>>)>>,
    interned_strings: HashMap<String, Bound<'py, PyAny>>,
    column_index: usize,
    row_count: u64,
}

impl Table for ColumnLists<'_> {
    fn value(&mut self, value: Value) {
        if let Value::Word(word) = value {
            return self.text(Some(word));
        }
        if let Some((last, objects)) = &mut self.columns[self.column_index] {
            let Ok(object) = match (value, objects.last()) {
                (_, Some(object)) if std::mem::replace(last, value) == value && value != Value::Unknown => {
                    Ok(object.clone())
                }
                (Value::Integer(number), _) => number.into_pyobject(self.py).map(Bound::into_any),
                (Value::Real(number), _) => number.into_pyobject(self.py).map(Bound::into_any),
                (Value::Flag(flag), _) => flag.into_pyobject(self.py).map(|flag| flag.to_owned().into_any()),
                _ => Ok(self.py.None().into_bound(self.py)),
            };
            objects.push(object);
        }
        self.column_index += 1;
    }

    fn text(&mut self, text: Option<&str>) {
        let Some(text) = text else { return self.value(Value::Unknown) };
        if let Some((_, objects)) = &mut self.columns[self.column_index] {
            let interned = self.interned_strings.get(text).cloned();
            objects.push(interned.unwrap_or_else(|| {
                self.interned_strings.entry(text.into()).or_insert(PyString::new(self.py, text).into_any()).clone()
            }));
        }
        self.column_index += 1;
    }

    fn end_row(&mut self) -> io::Result<()> {
        self.column_index = 0;
        self.row_count += 1;
        // So that Ctrl-C ends a long read.
        if self.row_count.is_multiple_of(1 << 14) { Ok(self.py.check_signals()?) } else { Ok(()) }
    }

    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the `requested` columns of the recordings at `paths`, and warnings about missing data. `rows` names the kind
/// of row, and `times` holds the interval, the start and the end.
#[pyfunction]
pub fn columns<'py>(
    py: Python<'py>,
    paths: Vec<PathBuf>,
    rows: &str,
    times: [Option<String>; 3],
    requested: Option<Vec<String>>,
) -> Result<(Bound<'py, PyDict>, Vec<String>)> {
    let row_kinds = [
        ("cpus", Content::Cpus),
        ("tasks", Content::Tasks),
        ("slices", Content::Slices),
        ("counters", Content::Counters),
        ("marks", Content::Marks),
    ];
    let content =
        row_kinds.iter().find(|(name, _)| name.eq_ignore_ascii_case(rows.trim())).map(|(_, content)| *content);
    let content = content.ok_or_else(|| {
        PyValueError::new_err(format!(
            "rows must be one of {}, not {rows:?}",
            row_kinds.map(|(name, _)| name).join(", ")
        ))
    })?;
    let [interval, from, to] = times;
    let interval = interval.as_deref().map(unhalted_model::parse_duration).transpose()?.map(Nanos::from);
    let [from, to] = [from, to].map(|time| time.as_deref().map(unhalted_model::parse_offset).transpose());
    let recordings = Recordings::find(&paths)?;
    let cut = Cut {
        interval: content.resolve_interval(&recordings, interval)?,
        time: recordings.between(from?, to?)?,
        tasks: content == Content::Tasks,
    };

    let names: Vec<_> = content.list_columns(&recordings).into_iter().map(|column| column.name).collect();
    if let Some(unknown) = requested.iter().flatten().find(|name| !names.contains(name)) {
        return Err(PyValueError::new_err(format!(
            "unknown column {unknown:?}; the columns are: {}",
            names.join(", ")
        ))
        .into());
    }
    let create_list = |name| {
        requested.as_ref().is_none_or(|requested| requested.contains(name)).then(|| (Value::Unknown, Vec::new()))
    };
    let mut lists = ColumnLists {
        py,
        columns: names.iter().map(create_list).collect(),
        interned_strings: HashMap::new(),
        column_index: 0,
        row_count: 0,
    };
    content.write::<PythonError>(&recordings, &cut, &mut lists, &mut |_| {})?;
    let columns = PyDict::new(py);
    for (name, (_, objects)) in names.iter().zip(lists.columns).filter_map(|(name, list)| Some((name, list?))) {
        columns.set_item(name, PyList::new(py, objects)?)?;
    }
    let interval_warning =
        interval.filter(|requested_interval| *requested_interval < cut.interval).map(|requested_interval| {
            format!("this recording's source cannot resolve {requested_interval}; using {}", cut.interval)
        });
    Ok((columns, recordings.collect_warnings().into_iter().chain(interval_warning).collect()))
}
