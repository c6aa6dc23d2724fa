//! Parses rules such as `steal > 20% for 50ms` and `wait > 20ms in nginx.service`.

use std::fmt;
use std::str::FromStr;
use unhalted_analysis::CgroupPattern;
use unhalted_analysis::bins::TimeBin;
use unhalted_format::CHUNK_LENGTH;
use unhalted_model::{Capabilities, CpuSet, Description, Error, Nanos, Result, RunWaitTimes};
use unhalted_model::{parse_duration, parse_offset, suggest_names};

const MIN_WINDOW: Nanos = Nanos::from_millis(1);
const MAX_WINDOW: Nanos = Nanos::from_millis(3_600_000);
const SYNTAX_HINT: &str =
    "write it as `steal > 20% for 50ms`, `busy > 95% for 200ms on 0-3` or `wait > 20ms in CGROUP`";
/// The words that start the optional clauses of a rule.
const KEYWORDS: [&str; 3] = ["on", "in", "cooldown"];

/// A measure's name, and how to get its nanoseconds from a bin.
type Measure = (&'static str, fn(&TimeBin) -> u32);
const THROTTLED: &str = "throttled";
const MEASURES: [Measure; 7] = [
    ("busy", |bin| bin.busy),
    ("idle", TimeBin::get_idle),
    ("steal", |bin| bin.steal),
    ("irq", |bin| bin.irq),
    ("wait", |bin| bin.wait),
    ("runnable", TimeBin::get_runnable),
    (THROTTLED, |bin| bin.throttled),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Threshold {
    /// For the mean of a measure over a sliding window, on any one CPU or in a cgroup.
    Mean { percent: f64, window: Nanos },
    /// For the length of any one wait.
    Latency(Nanos),
}

#[derive(Clone, Debug)]
pub struct Rule {
    measure: Measure,
    comparison: &'static str,
    pub(super) threshold: Threshold,
    pub(super) cpus: Option<CpuSet>,
    pub(super) cgroup: Option<CgroupPattern>,
    pub(super) cooldown: Option<Nanos>,
}

/// Splits a rule into tokens. A token is a run of characters of one class, so spaces are optional.
struct Tokenizer<'a> {
    /// As it was typed.
    rule: &'a str,
    remainder: &'a str,
    has_cgroup: bool,
}

impl Tokenizer<'_> {
    /// Takes the characters for which `is_member` holds, and converts them with `parse`. If that fails, the error says
    /// that `expected` should be there.
    fn parse_token<T>(
        &mut self,
        is_member: fn(char) -> bool,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let text = self.remainder.trim_start();
        let (token, remainder) = text.split_at(text.find(|character| !is_member(character)).unwrap_or(text.len()));
        self.remainder = remainder;
        let actual = if token.is_empty() { text.split_whitespace().next().unwrap_or_default() } else { token };
        parse(token).ok_or_else(|| self.create_error(actual, expected))
    }

    fn create_error(&self, actual: &str, expected: &str) -> Error {
        match actual {
            "" => Error::bad_value(self.rule, format!("ends where {expected} should be; {SYNTAX_HINT}")),
            _ => Error::bad_value(actual, format!("is not {expected}; {SYNTAX_HINT}")),
        }
    }
}

fn is_waiting_measure(name: &str) -> bool {
    matches!(name, "wait" | "runnable" | THROTTLED)
}

/// Returns the condition of `rule`, and the value of the clause for each of `KEYWORDS`.
fn split_clauses(rule: &str) -> Result<(String, [Option<String>; 3])> {
    let mut condition = Vec::new();
    let mut clauses: [Option<Vec<&str>>; 3] = Default::default();
    let mut words = &mut condition;
    for word in rule.split_whitespace() {
        // The first word of a clause is its value, even if that is spelled like a keyword.
        match KEYWORDS.iter().position(|keyword| word.eq_ignore_ascii_case(keyword)).filter(|_| !words.is_empty()) {
            Some(index) => {
                if clauses[index].is_some() {
                    return Err(Error::bad_value(word, "can be used only once in a rule"));
                }
                words = clauses[index].insert(Vec::new());
            }
            None => words.push(word),
        }
    }
    if words.is_empty() && !rule.is_empty() {
        return Err(Error::bad_value(rule, format!("ends where a value should be; {SYNTAX_HINT}")));
    }
    Ok((condition.join(" "), clauses.map(|words| Some(words?.join(" ")))))
}

impl Tokenizer<'_> {
    fn parse_threshold(&mut self, measure: &str, comparison: &str) -> Result<Threshold> {
        let text = self.remainder.trim();
        let has_unit =
            text.ends_with(char::is_alphabetic) && text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        if has_unit && !text.contains('%') && !text.contains("for") {
            if !is_waiting_measure(measure) || !comparison.starts_with('>') {
                let problem = "is a latency, which needs wait, runnable or throttled, and > or >=";
                return Err(Error::bad_value(text, format!("{problem}; {SYNTAX_HINT}")));
            }
            return Ok(Threshold::Latency(parse_duration(text)?.into()));
        }
        // Several tasks can wait at once, and a cgroup can run on several CPUs.
        let max_percent = if is_waiting_measure(measure) || self.has_cgroup { f64::MAX } else { 100.0 };
        let is_satisfiable = |percent: &f64| {
            (0.0..=max_percent).contains(percent) && ![(">", max_percent), ("<", 0.0)].contains(&(comparison, *percent))
        };
        let percent = self.parse_token(
            |c| c.is_ascii_digit() || ".,-".contains(c),
            "a percentage that the comparison can satisfy",
            |token| token.parse().ok().filter(is_satisfiable),
        )?;
        self.parse_token(|c| c == '%', "a percent sign", |token| (token == "%").then_some(()))?;
        self.parse_token(char::is_alphabetic, "the word `for`", |token| (token == "for").then_some(()))?;
        let duration = self.remainder.trim();
        if duration.is_empty() {
            return Err(self.create_error("", "a time"));
        }
        let window = Nanos::from(parse_duration(duration)?);
        if !(MIN_WINDOW..=MAX_WINDOW).contains(&window) {
            return Err(self.create_error(duration, "a time from 1ms to 1h"));
        }
        Ok(Threshold::Mean { percent, window })
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (condition, [cpu_list, cgroup, cooldown]) = split_clauses(text.trim())?;
        if let Some((_, extra_words)) = cgroup.as_ref().and_then(|pattern| pattern.split_once(' ')) {
            return Err(Error::bad_value(extra_words, "follows the cgroup, where only `on` or `cooldown` can"));
        }
        let condition = condition.to_lowercase();
        let mut tokens = Tokenizer { rule: text.trim(), remainder: &condition, has_cgroup: cgroup.is_some() };
        let is_name_character = |character: char| character.is_alphabetic() || character == '_';
        let names = MEASURES.map(|(name, _)| name.to_owned());
        let typed_name = condition.split(|character| !is_name_character(character)).next().unwrap_or_default();
        let expected = format!("one of {}{}", names.join(", "), suggest_names(typed_name, names.iter().cloned()));
        let measure = tokens
            .parse_token(is_name_character, &expected, |token| MEASURES.into_iter().find(|(name, _)| *name == token))?;
        let find_comparison = |token: &str| [">", ">=", "<", "<="].into_iter().find(|comparison| *comparison == token);
        let comparison = tokens.parse_token(|c| "<>=!".contains(c), "one of >, >=, < and <=", find_comparison)?;
        let parse_cpus =
            |list: String| list.to_lowercase().trim_start_matches("cpus").trim_start_matches("cpu").parse();
        let rule = Self {
            measure,
            comparison,
            threshold: tokens.parse_threshold(measure.0, comparison)?,
            cpus: cpu_list.map(parse_cpus).transpose()?,
            cgroup: cgroup.as_deref().map(str::parse).transpose()?,
            cooldown: cooldown.as_deref().map(parse_offset).transpose()?,
        };
        if rule.cpus.is_some() && rule.applies_to(None) {
            return Err(Error::bad_value("on", "cannot be used with throttled, which applies to the whole machine"));
        }
        if rule.cgroup.is_some() && measure.0 == "idle" {
            return Err(Error::bad_value("in", "cannot be used with idle, which applies to a CPU"));
        }
        Ok(rule)
    }
}

/// Formats `time` without rounding, because a rule's text identifies its Prometheus series.
fn format_exact_time(time: Nanos) -> String {
    let rounded = time.to_string();
    if parse_offset(&rounded).is_ok_and(|parsed| parsed == time) {
        return rounded;
    }
    let units = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000)];
    let (unit, unit_ns) = units.into_iter().find(|(_, unit_ns)| time.0.is_multiple_of(*unit_ns)).unwrap_or(("ns", 1));
    format!("{}{unit}", time.0 / unit_ns)
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} ", self.measure.0, self.comparison)?;
        match self.threshold {
            Threshold::Mean { percent, window } => write!(f, "{percent}% for {}", format_exact_time(window))?,
            Threshold::Latency(latency) => f.write_str(&format_exact_time(latency))?,
        }
        let values = [
            self.cpus.as_ref().map(ToString::to_string),
            self.cgroup.as_ref().map(ToString::to_string),
            self.cooldown.map(format_exact_time),
        ];
        for (keyword, value) in KEYWORDS.iter().zip(values) {
            if let Some(value) = value {
                write!(f, " {keyword} {value}")?;
            }
        }
        Ok(())
    }
}

impl Rule {
    pub(super) fn get_measure_name(&self) -> &'static str {
        self.measure.0
    }

    /// Whether it is evaluated on the events of tasks, and not on the bins of the CPUs.
    pub(super) fn reads_tasks(&self) -> bool {
        self.cgroup.is_some() || matches!(self.threshold, Threshold::Latency(_))
    }

    /// Returns why it can fail to fire with the source in `description`.
    pub(super) fn get_warning(&self, description: &Description) -> Option<String> {
        let capabilities = Capabilities::from_description(description);
        let finest_interval = match self.cgroup {
            Some(_) if !capabilities.has_timed_waits => CHUNK_LENGTH,
            _ => description.finest_interval(),
        };
        let reason = match self.measure.0 {
            "steal" if !description.machine.identity.reports_steal => "no hypervisor has reported steal here".into(),
            "steal" if self.cgroup.is_some() && !capabilities.has_timed_interrupts => {
                "only the bpf source has a cgroup's steal".into()
            }
            "wait" | "runnable" if !capabilities.has_waits => "this kernel keeps no waiting times".into(),
            THROTTLED if !capabilities.has_throttling => "no cgroup hierarchy is mounted".into(),
            "irq" if !capabilities.has_timed_interrupts => "only the bpf source times interrupts".into(),
            _ => match self.threshold {
                Threshold::Latency(_) if !capabilities.has_timed_waits => {
                    "only the bpf source times single waits".into()
                }
                Threshold::Mean { window, .. } if window < finest_interval => {
                    format!("this source sees only the mean of each {finest_interval}")
                }
                _ => return None,
            },
        };
        Some(format!("the rule `{self}` may fail to fire: {reason}"))
    }

    /// Whether it applies to the bins of `cpu`. `None` stands for the machine's throttling.
    pub(super) fn applies_to(&self, cpu: Option<u32>) -> bool {
        match cpu {
            _ if self.reads_tasks() => false,
            Some(cpu) => self.measure.0 != THROTTLED && self.includes_cpu(cpu),
            None => self.measure.0 == THROTTLED,
        }
    }

    pub(super) fn includes_cpu(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu))
    }

    /// Returns the part of a task's `times` that it measures. A task's run time stands for its interrupts and steal.
    pub(super) fn select_task_time(&self, times: RunWaitTimes) -> Nanos {
        match self.measure.0 {
            "wait" => times.wait,
            "runnable" => times.wait - times.throttled,
            THROTTLED => times.throttled,
            _ => times.run,
        }
    }

    pub(super) fn get_measured_time(&self, bin: &TimeBin) -> Nanos {
        Nanos(self.measure.1(bin).into())
    }

    /// Returns `measured` as it changes with `length` more of waiting, or with that much of its waiting being throttled.
    pub(super) fn apply_wait(&self, measured: Nanos, length: Nanos, is_throttled: bool) -> Nanos {
        match (self.measure.0, is_throttled) {
            ("wait" | "runnable", false) | (THROTTLED, true) => measured + length,
            ("runnable", true) => measured - length,
            _ => measured,
        }
    }

    /// Whether it is satisfied by high values, so that a partial sum can prove it.
    pub(super) fn is_upper_limit(&self) -> bool {
        self.comparison.starts_with('>')
    }

    pub(super) fn compare<T: PartialOrd>(&self, actual: T, threshold: T) -> bool {
        match self.comparison {
            ">" => actual > threshold,
            ">=" => actual >= threshold,
            "<" => actual < threshold,
            _ => actual <= threshold,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_rule_variants() {
        for text in ["steal > 20% for 50ms", " Steal>20 % FOR 50 ms\n", "steal>20.0%for 0.05"] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), "steal > 20% for 50ms");
        }
        assert_eq!("wait >= 250% for 2s on cpu 0-3".parse::<Rule>().unwrap().to_string(), "wait >= 250% for 2s on 0-3");
        for window in ["1231ms", "100s", "1.5s", "1h", "1001us"] {
            let text = format!("idle > 1% for {window}");
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn parses_latencies_and_clauses() {
        for (text, expected) in [
            ("Wait>20 MS", "wait > 20ms"),
            ("throttled >= .5s COOLDOWN 600 In /Demo on CPU 1", "throttled >= 500ms on 1 in /Demo cooldown 10m"),
            ("busy > 150% for 1s in on", "busy > 150% for 1s in on"),
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn error_names_bad_token() {
        for (text, expected) in [
            (
                "stael > 20% for 50ms",
                r#""stael" is not one of busy, idle, steal, irq, wait, runnable, throttled (near: steal"#,
            ),
            ("busy == 20% for 1s", r#""==""#),
            ("busy above 20% for 1s", r#""above""#),
            ("busy > lots for 1s", r#""lots""#),
            ("busy > 100% for 1s", r#""100""#),
            ("busy > 0.9 for 1s", r#""for" is not a percent sign"#),
            ("busy > 20% during 1s", r#""during""#),
            ("busy > 20% for 50 parsecs", r#""parsecs""#),
            ("busy > 20% for 10us", r#""10us""#),
            ("busy > 20% for 1s on x", r#""x""#),
            ("busy > 20%", "ends where the word `for` should be"),
            ("", "ends where one of"),
            ("wait > 20", "ends where a percent sign should be"),
            ("steal > 20ms", r#""20ms" is a latency"#),
            ("wait < 20ms", r#""20ms" is a latency"#),
            ("wait > 20ms in", "ends where a value should be"),
            ("wait > 20ms in a cooldwon 1m", r#""cooldwon 1m" follows the cgroup"#),
            ("wait > 20ms in a in b", r#""in" can be used only once"#),
            ("idle > 5% for 1s in /a", r#""in" cannot be used with idle"#),
        ] {
            let error = text.parse::<Rule>().unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
