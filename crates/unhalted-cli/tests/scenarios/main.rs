//! Checks the findings of `report` against real loads whose behaviour is known.
//!
//! A few scenarios run by default. `cargo test --test scenarios -- --ignored whole_table` scores the whole table, and
//! `--ignored holdout_table` scores the holdout table. In either, `SCENARIOS=SUBSTRING` selects scenarios by name.
//! `SCENARIO_DIRECTORY=DIRECTORY` keeps each scenario's recordings in `DIRECTORY/NAME/`.

#[allow(unused_imports)] // No scenario uses the helpers for `serve`.
#[path = "../common/mod.rs"]
mod common;
mod environment;
mod holdout;
mod runner;
mod scenario;
mod scoring;
mod servers;
mod table;
mod variants;

use scoring::Verdict;

fn check_scenario(name: &str) {
    let scenarios = table::list_scenarios();
    let Some(scenario) = scenarios.iter().find(|scenario| scenario.name == name) else {
        panic!("no scenario is named {name}")
    };
    unhalted_testkit::run_measurement(|| {
        let Some(report) = runner::run_scenario(scenario) else { return };
        let findings = common::get_array(&report, "findings");
        let verdict = Verdict::new(scenario, findings);
        assert!(verdict.is_pass(), "{}\n{:#}", verdict.format_line(scenario, findings), report["findings"]);
    });
}

#[test]
fn realtime_bursts_delay_nginx() {
    check_scenario("nginx-fifo-40-in-1000");
}

#[test]
fn parent_quota_throttles_nginx() {
    check_scenario("nginx-parent-quota-20-idle-spinner");
}

#[test]
fn mutex_holder_blocks_a_thread() {
    check_scenario("mutex-300-in-900");
}

#[test]
fn many_threads_overload_the_machine() {
    check_scenario("overload-80-threads-per-cpu");
}

#[test]
fn undisturbed_redis_has_no_findings() {
    check_scenario("clean-redis-light-background");
}

#[test]
fn undisturbed_unprivileged_job_has_no_findings() {
    check_scenario("clean-job-nobody");
}

#[test]
#[ignore = "takes over four minutes"]
fn whole_table_meets_the_targets() {
    scoring::score_table(table::list_scenarios().into_iter().chain(variants::list_scenarios()).collect());
}

#[test]
#[ignore = "takes over a minute"]
fn holdout_table_meets_the_targets() {
    scoring::score_table(holdout::list_scenarios());
}
