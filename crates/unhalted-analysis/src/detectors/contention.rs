//! Finds programs that waited for a CPU while another program had it.
//!
//! The account says how long each program has delayed each other one. Two that share a CPU usually delay each other, so
//! `choose_victim` decides which was disturbed. Each culprit then gets one finding, with all of its victims.

use crate::account::programs::{Delay, Program, Programs, TopConsumers};
use crate::detectors::context::{describe_lengths, format_list};
use crate::detectors::{Detector, FindingContext};
use crate::episodes::{Episode, estimate_period};
use crate::finding::{Finding, Kind};
use crate::summary::RecordingSummary;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use unhalted_model::{Nanos, Priority, Result, TimeRange, Timestamp};

/// A delay counts if it is this long, and these percentages of the range and of the victim's run and wait time.
const MIN_DELAY: Nanos = Nanos::from_millis(20);
const MIN_TIMED_PERCENTS: (f64, f64) = (0.5, 2.0);
const MIN_POLLED_PERCENTS: (f64, f64) = (1.5, 4.0);
/// Any two servers that share a CPU have delays under `MAX_SHORT_DELAY`, so more of those are needed.
const MIN_SHORT_PERCENTS: (f64, f64) = (2.5, 2.0);
const MAX_SHORT_DELAY: Nanos = Nanos::from_millis(1);
/// It also counts if its long waits add up to `MIN_DELAY` and this share of the range, or if one has `MIN_SINGLE_DELAY`.
const MIN_LONG_PERCENT: f64 = 0.2;
const MIN_SINGLE_DELAY: Nanos = Nanos::from_millis(50);
/// A program outside the command must use this share of a CPU, or wake this often in a second, to be a victim.
const MIN_VICTIM_PERCENT: f64 = 0.5;
const MIN_VICTIM_WAKEUP_RATE: u64 = 50;
/// A victim that gets its fair share during a culprit's burst can run undelayed for this long in the middle of it.
const MAX_BURST_PAUSE: Nanos = Nanos::from_millis(50);
const MAX_FINDING_COUNT: usize = 20;

#[derive(Default)]
pub(crate) struct ContentionDetector;

/// The delays in one recording.
struct Evidence<'a> {
    summary: &'a RecordingSummary<'a>,
    programs: &'a Programs,
    length: Nanos,
}

/// One program of a pair, and its delay by the other.
#[derive(Clone, Copy)]
struct Side<'a> {
    program: &'a Program,
    delay: Nanos,
}

type VictimRule<'a> = dyn Fn(Side, Side) -> bool + 'a;

impl<'a> Evidence<'a> {
    /// Returns the delay of `victim` by `culprit`, if a user would want to know of it.
    fn find_significant(&self, victim: u32, culprit: Option<u32>) -> Option<&'a Delay> {
        let delay = self.programs.delays.get(&(victim, culprit))?;
        let capabilities = self.summary.capabilities;
        let program = self.programs.get(victim);
        let is_active = program.in_command
            || program.run.percent_of(self.length) >= MIN_VICTIM_PERCENT
            || Nanos::from_millis(1_000).multiply(program.wakeup_count) >= self.length.multiply(MIN_VICTIM_WAKEUP_RATE);
        let yields = !program.in_command
            && program.yields_to(culprit.map_or(0, |culprit| self.programs.get(culprit).priority.nice));
        // A client and its server, or the stages of a pipeline, wait for work that they have asked for.
        let is_partner =
            culprit.is_some_and(|culprit| 2 * self.programs.count_wakeups_between(victim, culprit) >= delay.wait_count);
        // Unless it was timed, what seems to be a delay can be throttling.
        let may_be_throttled =
            !capabilities.has_timed_throttling() && self.summary.is_in_throttled_cgroup(program.cgroup.as_deref());
        let (min_range_percent, min_demand_percent) = match capabilities.has_timed_waits {
            true if delay.worst?.cost < MAX_SHORT_DELAY => MIN_SHORT_PERCENTS,
            true => MIN_TIMED_PERCENTS,
            false => MIN_POLLED_PERCENTS,
        };
        let is_large = delay.total >= MIN_DELAY
            && delay.total.percent_of(self.length) >= min_range_percent
            && delay.total.percent_of(program.run + program.runnable) >= min_demand_percent;
        let has_long_waits = capabilities.has_timed_waits
            && (delay.long_total >= MIN_DELAY && delay.long_total.percent_of(self.length) >= MIN_LONG_PERCENT
                || delay.worst?.cost >= MIN_SINGLE_DELAY);
        let can_be_victim = program.can_be_victim() && is_active && !yields && !is_partner && !may_be_throttled;
        (can_be_victim && (is_large || has_long_waits)).then_some(delay)
    }

    /// Whether it exchanges wakeups with other programs or devices, as a server does.
    fn is_server(&self, program: &Program) -> bool {
        let min_count = (self.length.0 / 100_000_000).max(program.run.0 / 50_000_000);
        program.exchange_count > min_count.max(10)
    }

    /// Returns the variance of its load from chunk to chunk, relative to the square of the mean.
    fn get_relative_variance(&self, program: &Program) -> f64 {
        program.squared_load_ns * self.length.0 as f64 / (program.run.0 as f64).powi(2) - 1.0
    }

    /// Returns whether `first` is the victim of two programs that both have a significant delay; `None` if nothing shows it.
    fn choose_victim(&self, first: Side, second: Side) -> Option<bool> {
        let is_timed = self.summary.capabilities.has_timed_waits;
        let get_slowdown = |side: Side| side.delay.0 as f64 / side.program.run.0.max(1) as f64;
        let has_short_runs = |program: &Program| program.run < Nanos(500_000).multiply(program.wakeup_count);
        // Each rule says that `a` is the victim of `b`. The first that holds in one direction only decides.
        let rules: [&VictimRule; 7] = [
            &|a, _| a.program.in_command,
            &|a, _| self.is_server(a.program),
            &|_, b| b.program.priority.nice == Priority::REAL_TIME_NICE,
            &|a, b| has_short_runs(a.program) && get_slowdown(a) >= 4.0 * get_slowdown(b),
            &|a, b| self.get_relative_variance(a.program) < 0.05 && self.get_relative_variance(b.program) > 0.15,
            &|a, b| is_timed && a.delay >= b.delay.multiply(3),
            &|a, b| is_timed && a.program.run.multiply(4) >= b.program.run.multiply(5),
        ];
        rules.iter().find(|rule| rule(first, second) != rule(second, first)).map(|rule| rule(first, second))
    }
}

impl Detector for ContentionDetector {
    fn get_kind() -> Kind {
        Kind { name: "contention", delays_workload: true }
    }

    fn needs_cpu_usage() -> bool {
        true
    }

    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        if !summary.capabilities.has_timed_waits {
            context.skip_check(if summary.capabilities.has_waits {
                "of single waits, which only the bpf source times"
            } else {
                "the recording has no waiting times"
            });
        }
        let programs = &summary.account.programs;
        let evidence = Evidence { summary, programs, length: summary.time.get_length() };
        let mut victims_by_culprit = BTreeMap::<_, Vec<_>>::new();
        let mut mutual_delays = BTreeMap::new();
        for &(victim, culprit) in programs.delays.keys() {
            let Some(delay) = evidence.find_significant(victim, culprit) else { continue };
            let reverse =
                culprit.and_then(|culprit| Some((culprit, evidence.find_significant(culprit, Some(victim))?)));
            let choose_victim = |(culprit, reverse): (u32, &Delay)| {
                evidence.choose_victim(
                    Side { program: programs.get(victim), delay: delay.total },
                    Side { program: programs.get(culprit), delay: reverse.total },
                )
            };
            match reverse.map_or(Some(true), choose_victim) {
                Some(true) => victims_by_culprit.entry(culprit).or_default().push((victim, delay)),
                Some(false) => {}
                None => _ = mutual_delays.insert((victim, culprit), delay),
            }
        }
        // Without timed waits, a part of a known culprit's delay can have no known culprit.
        let explained: Vec<_> =
            victims_by_culprit.range(Some(0)..).flat_map(|(_, victims)| victims).map(|(victim, _)| *victim).collect();
        victims_by_culprit.entry(None).or_default().retain(|(victim, _)| {
            !explained.contains(victim) && mutual_delays.keys().all(|(other, _)| other != victim)
        });
        let mut findings = Vec::new();
        for (culprit, mut victims) in victims_by_culprit {
            victims.sort_by_key(|(victim, delay)| (Reverse(delay.total), *victim));
            findings.extend(describe_culprit(context, &evidence, culprit, &victims));
        }
        findings.extend(describe_mutual_delays(
            context,
            &evidence,
            mutual_delays.into_iter().map(|((victim, _), delay)| (victim, delay)).collect(),
        ));
        findings.sort_by_key(|finding| Reverse(finding.cost));
        context.findings.extend(findings.into_iter().take(MAX_FINDING_COUNT));
        Ok(())
    }
}

/// Creates a finding with the time, the cost, the CPUs and the victims of `delays`, and returns it with their worst wait.
fn create_delay_finding(
    context: &mut FindingContext,
    summary: &RecordingSummary,
    delays: &[(u32, &Delay)],
) -> Option<(Finding, Episode)> {
    let worst = delays.first()?.1.worst?;
    let start = delays.iter().map(|(_, delay)| delay.time.start).min()?;
    let end = delays.iter().map(|(_, delay)| delay.time.end).max()?;
    let finding = Finding {
        cost: delays.iter().map(|(_, delay)| delay.total).sum(),
        cpus: delays.iter().flat_map(|(_, delay)| delay.cpus.iter()).collect(),
        victims: context.rank_consumers(delays.iter().flat_map(|(_, delay)| delay.victims.0.iter().copied())),
        ..context.create_finding(summary, TimeRange::new(start, end), worst.time)
    };
    Some((finding, worst))
}

/// Returns the period of the large episodes of `delay`, and their description.
fn describe_episodes(delay: &Delay) -> Option<(Nanos, String)> {
    describe_periodic_episodes(&delay.episodes).or_else(|| {
        let mut joined = delay.episodes.clone();
        joined.dedup_by(|next, episode| {
            let is_near = next.time.start <= episode.time.end + MAX_BURST_PAUSE;
            if is_near {
                episode.time.end = episode.time.end.max(next.time.end);
                episode.cost += next.cost;
            }
            is_near
        });
        describe_periodic_episodes(&joined)
    })
}

fn describe_periodic_episodes(episodes: &[Episode]) -> Option<(Nanos, String)> {
    let max_cost = episodes.iter().map(|episode| episode.cost).max()?;
    let episodes: Vec<_> = episodes.iter().filter(|episode| episode.cost.multiply(5) >= max_cost).collect();
    // A victim that sleeps meets each burst at a random point, but is delayed until its end.
    let estimate = |get_time: fn(&Episode) -> Timestamp| {
        let times: Vec<_> = episodes.iter().map(|episode| TimeRange::from_start(get_time(episode))).collect();
        estimate_period(&times, Nanos::from_millis(2))
    };
    let period = estimate(|episode| episode.time.end).or_else(|| estimate(|episode| episode.time.start))?;
    let mut costs: Vec<_> = episodes.iter().map(|episode| episode.cost).collect();
    costs.sort_unstable();
    Some((period, format!(": {} every {period}", describe_lengths(&costs))))
}

fn describe_culprit(
    context: &mut FindingContext,
    evidence: &Evidence,
    culprit: Option<u32>,
    victims: &[(u32, &Delay)],
) -> Option<Finding> {
    let Evidence { summary, programs, .. } = *evidence;
    let (finding, worst) = create_delay_finding(context, summary, victims)?;
    let (first_victim, first_delay) = victims[0];
    let culprits = context.rank_consumers(
        victims.iter().flat_map(|(_, Delay { culprits: TopConsumers(list), .. })| list.iter().copied()),
    );
    let is_timed = summary.capabilities.has_timed_waits;
    let (period, rhythm) = describe_episodes(first_delay).filter(|_| is_timed).unzip();
    let mut message = format!(
        "{} waited {}{} for {} while {} ran there{}.",
        format_list(&finding.victims),
        if is_timed { "" } else { "about " },
        finding.cost,
        context.format_cpu_list(summary, &finding.cpus),
        if culprits.is_empty() { "other processes".into() } else { format_list(&culprits) },
        rhythm.unwrap_or_default(),
    );
    if is_timed {
        message += &format!(" The longest delay was {} at {}.", worst.cost, worst.time.start);
    }
    if let Some(reverse) = culprit.and_then(|culprit| evidence.find_significant(culprit, Some(first_victim))) {
        message += &format!(
            " In turn, {} waited {} for {}.",
            programs.get(culprit?).name,
            reverse.total,
            programs.get(first_victim).name
        );
    }
    let advice = match culprit.map(|culprit| programs.get(culprit)) {
        None => "The recording does not show which processes those were. Record as root to see who had the CPU in each wait.".into(),
        Some(Program { name, priority: Priority { is_kernel_thread: true, .. }, .. }) => {
            format!("{name} is a kernel thread. Find what gives it work, or keep it off those CPUs (taskset, or the workqueue's cpumask).")
        }
        Some(Program { name, priority: Priority { nice: Priority::REAL_TIME_NICE, .. }, .. }) => {
            format!("{name} has a real-time policy, so it always runs first. Give it the normal policy (chrt --other -p 0 PID), or another CPU.")
        }
        Some(program) if program.yields_to(programs.get(first_victim).priority.nice) => {
            format!("{} has a low priority already, but still gets whole time slices. Move it to another CPU (taskset, or a cpuset).", program.name)
        }
        Some(Program { name, .. }) => format!("Move {name} to other CPUs (taskset, or a cpuset), or lower its priority (chrt --idle -p 0 PID, or cpu.weight)."),
    };
    let tasks = [culprits.clone(), finding.victims.clone()].concat();
    Some(Finding { message, advice, tasks, culprits, period, ..finding })
}

fn describe_mutual_delays(
    context: &mut FindingContext,
    evidence: &Evidence,
    mut delays: Vec<(u32, &Delay)>,
) -> Option<Finding> {
    // Their delays are similar, so the one that has lost most in relation to its run time comes first.
    let get_slowdown =
        |(victim, delay): &(u32, &Delay)| delay.total.0 as f64 / evidence.programs.get(*victim).run.0.max(1) as f64;
    delays.sort_by(|a, b| get_slowdown(b).total_cmp(&get_slowdown(a)));
    let (mut finding, _) = create_delay_finding(context, evidence.summary, &delays)?;
    finding.victims.sort_by_key(|victim| {
        delays.iter().position(|(program, _)| evidence.programs.get(*program).name == victim.name)
    });
    let message = format!(
        "{} shared {}, and waited {}{} for each other.",
        format_list(&finding.victims),
        context.format_cpu_list(evidence.summary, &finding.cpus),
        if evidence.summary.capabilities.has_timed_waits { "" } else { "about " },
        finding.cost,
    );
    let advice =
        "Give them separate CPUs (taskset, or a cpuset), or lower the priority of the one that matters less.".into();
    Some(Finding { message, advice, tasks: finding.victims.clone(), is_mutual: true, ..finding })
}
