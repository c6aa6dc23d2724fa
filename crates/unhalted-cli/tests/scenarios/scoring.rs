//! Compares reports with the expectations of their scenarios, and scores a table of scenarios.

use crate::common::*;
use crate::runner::run_scenario;
use crate::scenario::{Expectation, Scenario};
use serde_json::Value;
use std::io::Write;
use unhalted_testkit::lock_machine;

const MAX_ATTEMPT_COUNT: usize = 3;
const MIN_CORRECT_PERCENT: usize = 95;
const PERIOD_TOLERANCE_PERCENT: f64 = 5.0;
const PRINTED_FINDING_COUNT: usize = 3;

/// The result of one scenario.
pub struct Verdict {
    /// How the findings differ from the expectation, apart from `wrong_culprits`.
    mismatches: Vec<String>,
    /// The culprits of any finding that the scenario does not accept.
    wrong_culprits: Vec<String>,
}

impl Verdict {
    pub fn new(scenario: &Scenario, findings: &[Value]) -> Self {
        let mismatches = match &scenario.expected {
            Some(expected) => list_mismatches(expected, scenario.is_unprivileged, findings),
            None if findings.is_empty() => Vec::new(),
            None => vec!["expected no finding".into()],
        };
        let is_acceptable = |name: &str| {
            let Some(expected) = &scenario.expected else { return false };
            matches_any(expected.culprit.as_slice(), name) || matches_any(expected.other_culprits, name)
        };
        let culprits = findings.iter().flat_map(|finding| list_names(finding, "culprits"));
        let wrong_culprits = culprits.filter(|name| !is_acceptable(name)).map(String::from).collect();
        Self { mismatches, wrong_culprits }
    }

    pub fn is_pass(&self) -> bool {
        self.mismatches.is_empty() && self.wrong_culprits.is_empty()
    }

    /// Returns one line with the verdict, the top findings and the reasons for a failure.
    pub fn format_line(&self, scenario: &Scenario, findings: &[Value]) -> String {
        let mut parts: Vec<_> = findings.iter().take(PRINTED_FINDING_COUNT).map(format_finding).collect();
        if findings.is_empty() {
            parts.push("no findings".into());
        }
        parts.extend(self.mismatches.iter().cloned());
        if !self.wrong_culprits.is_empty() {
            parts.push(format!("wrong culprits [{}]", self.wrong_culprits.join(", ")));
        }
        format!("{} {:<44} {}", if self.is_pass() { "PASS" } else { "FAIL" }, scenario.name, parts.join("; "))
    }
}

fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.strip_suffix('*').map_or(name == *pattern, |prefix| name.starts_with(prefix)))
}

/// `field` is `victims` or `culprits`.
fn list_names<'a>(finding: &'a Value, field: &str) -> Vec<&'a str> {
    get_array(finding, field).iter().map(|process| get_string(process, "name")).collect()
}

fn format_finding(finding: &Value) -> String {
    format!(
        "{} victims [{}] culprits [{}] {:.0} ms",
        get_string(finding, "kind"),
        list_names(finding, "victims").join(", "),
        list_names(finding, "culprits").join(", "),
        get_number(finding, "cost_ns") / 1e6
    )
}

fn list_mismatches(expected: &Expectation, is_unprivileged: bool, findings: &[Value]) -> Vec<String> {
    let Some(top_finding) = findings.first().filter(|finding| finding["kind"] == expected.kind) else {
        return vec![format!("expected the kind {}", expected.kind)];
    };
    let mut mismatches = Vec::new();
    let has_victim = list_names(top_finding, "victims").first().is_some_and(|name| matches_any(expected.victims, name));
    if !has_victim && !expected.victims.is_empty() {
        mismatches.push(format!("expected the victim {}", expected.victims.join(" or ")));
    }
    if let Some(culprit) = expected.culprit {
        let culprits = list_names(top_finding, "culprits");
        if !culprits.first().map_or(is_unprivileged, |name| matches_any(&[culprit], name)) {
            mismatches.push(format!("expected the culprit {culprit}"));
        }
    }
    if let Some(period_ms) = expected.period_ms {
        let period_ns = &top_finding["period_ns"];
        let error_percent = period_ns.as_f64().map(|actual_ns| 100.0 * (actual_ns / 1e6 / f64::from(period_ms) - 1.0));
        if error_percent.is_none_or(|percent| percent.abs() > PERIOD_TOLERANCE_PERCENT) {
            mismatches.push(format!("expected a period of {period_ms} ms, but period_ns is {period_ns}"));
        }
    }
    if let Some(cgroup) = expected.cgroup.filter(|cgroup| top_finding["cgroup"] != *cgroup) {
        mismatches.push(format!("expected the cgroup {cgroup}, not {}", top_finding["cgroup"]));
    }
    let message = get_string(top_finding, "message");
    if let Some(substring) = expected.message_substring.filter(|substring| !message.contains(substring)) {
        mismatches.push(format!("expected {substring:?} in {message:?}"));
    }
    for kind in expected.forbidden_kinds {
        if findings.iter().any(|finding| finding["kind"] == *kind) {
            mismatches.push(format!("expected no finding of the kind {kind}"));
        }
    }
    mismatches
}

/// Each field counts scenarios.
#[derive(Default)]
struct Scores {
    faulty_count: usize,
    correct_count: usize,
    clean_count: usize,
    false_positive_count: usize,
    wrong_culprit_count: usize,
}

impl Scores {
    fn add_verdict(&mut self, scenario: &Scenario, verdict: &Verdict) {
        if scenario.expected.is_some() {
            self.faulty_count += 1;
            self.correct_count += usize::from(verdict.mismatches.is_empty());
        } else {
            self.clean_count += 1;
            self.false_positive_count += usize::from(!verdict.mismatches.is_empty());
        }
        self.wrong_culprit_count += usize::from(!verdict.wrong_culprits.is_empty());
    }

    fn meets_targets(&self) -> bool {
        100 * self.correct_count >= MIN_CORRECT_PERCENT * self.faulty_count
            && self.wrong_culprit_count == 0
            && self.false_positive_count == 0
    }

    fn format_summary(&self) -> String {
        let Self { faulty_count, correct_count, clean_count, false_positive_count, wrong_culprit_count } = self;
        format!(
            "correct top finding: {correct_count} of {faulty_count} (target: at least {MIN_CORRECT_PERCENT}%)\n\
             wrong culprit: {wrong_culprit_count} of {} (target: 0)\n\
             finding in a clean run: {false_positive_count} of {clean_count} (target: 0)",
            faulty_count + clean_count
        )
    }
}

/// `println!` would be captured by the test harness, which discards the output of a test that passes.
fn print_line(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Runs each scenario that `SCENARIOS` selects, prints the verdicts and the scores, and asserts the targets. A failed
/// scenario is repeated only if steal or unrelated processes have disturbed it.
pub fn score_table(mut scenarios: Vec<Scenario>) {
    let filter = std::env::var("SCENARIOS").unwrap_or_default();
    scenarios.retain(|scenario| scenario.name.contains(&filter));
    assert!(!scenarios.is_empty(), "no scenario's name contains SCENARIOS={filter}");
    let _lock = lock_machine();
    let mut scores = Scores::default();
    print_line("");
    for scenario in &scenarios {
        for attempt in 1..=MAX_ATTEMPT_COUNT {
            let meter = unhalted_testkit::DisturbanceMeter::start();
            let Some(report) = run_scenario(scenario) else {
                print_line(&format!("SKIP {}", scenario.name));
                break;
            };
            let disturbance = meter.read();
            let findings = get_array(&report, "findings");
            let verdict = Verdict::new(scenario, findings);
            print_line(&verdict.format_line(scenario, findings));
            if verdict.is_pass() || !disturbance.is_significant() || attempt == MAX_ATTEMPT_COUNT {
                scores.add_verdict(scenario, &verdict);
                break;
            }
            print_line(&format!("     repeated, because its truth is unknown with {disturbance}"));
        }
    }
    print_line(&scores.format_summary());
    assert!(scores.meets_targets(), "a score misses its target");
}

mod tests {
    use super::*;
    use serde_json::json;

    fn create_finding(kind: &str, victim: &str, culprits: &[&str]) -> Value {
        let culprits: Vec<_> = culprits.iter().map(|name| json!({ "name": name })).collect();
        json!({ "kind": kind, "victims": [{ "name": victim }], "culprits": culprits, "message": "", "period_ns": 1e9 })
    }

    fn create_scenario() -> Scenario {
        Scenario::new("test").expect_finding(Expectation {
            kind: "contention",
            victims: &["server"],
            culprit: Some("noise"),
            other_culprits: &["kworker/*"],
            period_ms: Some(1_000),
            forbidden_kinds: &["crowded"],
            ..Expectation::default()
        })
    }

    #[test]
    fn expected_finding_passes() {
        let finding = create_finding("contention", "server", &["noise", "kworker/0:1"]);
        assert!(Verdict::new(&create_scenario(), &[finding]).is_pass());
    }

    #[test]
    fn swapped_victim_and_culprit_fail() {
        let verdict = Verdict::new(&create_scenario(), &[create_finding("contention", "noise", &["server"])]);
        assert_eq!(verdict.mismatches, ["expected the victim server", "expected the culprit noise"]);
        assert_eq!(verdict.wrong_culprits, ["server"]);
    }

    #[test]
    fn only_root_must_name_the_culprit() {
        let findings = [create_finding("contention", "server", &[])];
        assert!(!Verdict::new(&create_scenario(), &findings).is_pass());
        assert!(Verdict::new(&create_scenario().record_as_nobody(), &findings).is_pass());
    }

    #[test]
    fn lower_findings_are_checked() {
        let findings =
            [create_finding("contention", "server", &["noise"]), create_finding("crowded", "noise", &["sh"])];
        let verdict = Verdict::new(&create_scenario(), &findings);
        assert_eq!(verdict.mismatches, ["expected no finding of the kind crowded"]);
        assert_eq!(verdict.wrong_culprits, ["sh"]);
    }

    #[test]
    fn finding_in_a_clean_run_misses_the_targets() {
        let scenario = Scenario::new("test");
        let mut scores = Scores::default();
        scores.add_verdict(&scenario, &Verdict::new(&scenario, &[]));
        assert!(scores.meets_targets());
        scores.add_verdict(&scenario, &Verdict::new(&scenario, &[create_finding("steal", "server", &[])]));
        assert!(!scores.meets_targets());
    }
}
