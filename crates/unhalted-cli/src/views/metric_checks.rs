//! The output of `doctor --check-metrics`.

use super::table::{format_csv, format_json_lines};
use crate::args::Format;
use crate::text::{align_rows, escape_control_chars};
use serde_json::{Value, json};
use std::io;
use unhalted_collect::MetricCheck;
use unhalted_model::text_table::TextColumn;

pub fn render(checks: &[MetricCheck], format: Format) -> io::Result<Vec<u8>> {
    let objects = checks.iter().map(serialize_check);
    match format {
        Format::Json => Ok(format_json_lines(objects)),
        Format::Csv => {
            format_csv(&["pmu", "kernel", "metric", "expected", "measured", "passed", "reason"], true, objects)
        }
        Format::Table => Ok(format_table(checks).into()),
    }
}

fn serialize_check(check: &MetricCheck) -> Value {
    json!({
        "pmu": check.pmu,
        "kernel": check.kernel,
        "metric": check.metric,
        "expected": check.expected,
        "measured": check.measured.as_ref().ok(),
        "passed": check.has_passed(),
        "reason": check.measured.as_ref().err().map(ToString::to_string),
    })
}

fn format_table(checks: &[MetricCheck]) -> String {
    let mut rows = vec![["PMU", "kernel", "metric", "of expected", "result"].map(String::from)];
    for check in checks {
        let (share, result) = match &check.measured {
            Ok(measured) => {
                let verdict = if check.has_passed() == Some(true) { "ok: within" } else { "WRONG: off by over" };
                (
                    format!("{:.1}%", 100.0 * measured / check.expected),
                    format!("{verdict} {:.0}%", 100.0 * check.tolerance),
                )
            }
            Err(reason) => ("-".into(), format!("not checked: {reason}")),
        };
        rows.push([check.pmu.clone(), check.kernel.into(), check.metric.into(), share, result]);
    }
    let columns =
        [TextColumn::left(0), TextColumn::left(2), TextColumn::left(2), TextColumn::right(2), TextColumn::unpadded(2)];
    align_rows(&columns, &rows).iter().map(|line| format!("{}\n", escape_control_chars(line))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use unhalted_model::Unavailable;

    #[test]
    fn table_has_each_verdict() {
        let checks = [Ok(101.0), Ok(50.0), Err(Unavailable::from_reason("no event"))].map(|measured| MetricCheck {
            pmu: "cpu".into(),
            kernel: "add",
            metric: "gflops",
            expected: 100.0,
            measured,
            tolerance: 0.05,
        });
        let expected = "PMU  kernel  metric  of expected  result
cpu  add     gflops       101.0%  ok: within 5%
cpu  add     gflops        50.0%  WRONG: off by over 5%
cpu  add     gflops            -  not checked: no event
";
        assert_eq!(format_table(&checks), expected);
    }
}
