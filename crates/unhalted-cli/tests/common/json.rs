//! Accessors for JSON output. They panic on a missing value, so that an assertion cannot pass on absent data.

use serde_json::Value;
use std::fmt::Debug;

pub fn parse_json_lines(bytes: &[u8]) -> Vec<Value> {
    super::decode_utf8(bytes).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn get_number(object: &Value, field: &str) -> f64 {
    let Some(number) = object[field].as_f64() else { panic!("{field} is not a number in {object}") };
    number
}

/// Unlike [`get_number`], this is exact for timestamps.
#[track_caller]
pub fn get_integer(object: &Value, field: &str) -> i64 {
    let Some(integer) = object[field].as_i64() else { panic!("{field} is not an integer in {object}") };
    integer
}

#[track_caller]
pub fn get_string<'a>(object: &'a Value, field: &str) -> &'a str {
    let Some(string) = object[field].as_str() else { panic!("{field} is not a string in {object}") };
    string
}

#[track_caller]
pub fn get_array<'a>(object: &'a Value, field: &str) -> &'a [Value] {
    let Some(array) = object[field].as_array() else { panic!("{field} is not an array in {object}") };
    array
}

/// Returns `field` of each row.
pub fn get_column(rows: &[Value], field: &str) -> Vec<f64> {
    rows.iter().map(|row| get_number(row, field)).collect()
}

#[track_caller]
pub fn compute_field_median(rows: &[Value], field: &str) -> f64 {
    unhalted_testkit::compute_median(get_column(rows, field))
}

/// Returns an array of the values of `fields`.
pub fn select_fields(object: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| object[field].clone()).collect()
}

/// Returns the first row in which `key` has `value`.
#[track_caller]
pub fn find_row<'a, T: Debug>(rows: &'a [Value], key: &str, value: T) -> &'a Value
where
    Value: PartialEq<T>,
{
    let Some(row) = rows.iter().find(|row| row[key] == value) else { panic!("no {key} is {value:?} in {rows:?}") };
    row
}

/// Returns the rows in which `key` has `value`, of which there must be at least one.
#[track_caller]
pub fn filter_rows<T: Debug>(rows: &[Value], key: &str, value: T) -> Vec<Value>
where
    Value: PartialEq<T>,
{
    let matching_rows: Vec<_> = rows.iter().filter(|row| row[key] == value).cloned().collect();
    assert!(!matching_rows.is_empty(), "no {key} is {value:?} in {rows:?}");
    matching_rows
}

/// Sums `field` over the rows in which `key` has `value`. The sum of no rows is 0.
pub fn sum_where<T>(rows: &[Value], field: &str, key: &str, value: T) -> f64
where
    Value: PartialEq<T>,
{
    rows.iter().filter(|row| row[key] == value).filter_map(|row| row[field].as_f64()).sum()
}

/// Returns the object for `event` in the output of `stat --format json`.
#[track_caller]
pub fn find_event<'a>(counts: &'a [Value], event: &str) -> &'a Value {
    find_row(counts, "event", event)
}

#[track_caller]
pub fn get_event_value(counts: &[Value], event: &str) -> f64 {
    get_number(find_event(counts, event), "value")
}
