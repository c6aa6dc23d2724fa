//! Compares the library's call latency in each language with PAPI's.

use super::{Bench, print_verdict};
use crate::shell::{capture_output, install};
use anyhow::{Context, Result};
use std::collections::HashMap;
use unhalted_testkit::prefix_with_nobody;

/// Each benchmark case, with the maximum ratio of its time to the peer's.
const CASES: [(&str, Option<f64>); 12] = [
    ("start and stop", Some(0.5)),
    ("start and stop with a perf event", Some(0.5)),
    ("start and stop of one perf event", Some(0.5)),
    ("task time and switches", Some(0.2)),
    ("read and reset", Some(0.2)),
    ("with page faults", Some(1.0)),
    ("with a perf event", Some(1.0)),
    ("one perf event", Some(1.0)),
    ("steal and busy", Some(0.01)),
    ("steal without privileges", Some(0.5)),
    ("the same, every 1.1 ms", Some(0.5)),
    ("a region", None),
];

pub fn run(bench: &Bench) -> Result<()> {
    let Bench { directory, load_cpu, .. } = bench;
    install(&["libpapi-dev", "libpfm4-dev", "python3-venv"])?;
    crate::c_library::install(directory.as_ref(), None, false)?;
    capture_output(&format!(
        "cc -O2 xtask/bench/calls.c crates/unhalted-papi/tests/real_papi_shim.c \
            -o {directory}/calls -I{directory}/include -L{directory}/lib -Wl,-rpath,{directory}/lib -lunhalted -lpapi
         python3 -m venv {directory}/python; {directory}/python/bin/pip install --quiet . >&2
         cargo bench --quiet --locked --package unhalted --bench calls --no-run"
    ))?;
    let programs = [
        format!("{directory}/calls"),
        prefix_with_nobody(&format!("{directory}/calls 'steal without privileges'")),
        format!("{directory}/python/bin/python xtask/bench/calls.py"),
        "cargo bench --quiet --locked --package unhalted --bench calls".into(),
    ];
    let mut output = String::new();
    for program in programs {
        output += &capture_output(&format!("taskset -p -c {load_cpu} $$ >/dev/null; {program}"))?;
    }
    let mut times = HashMap::<_, f64>::new();
    for line in output.lines() {
        if let Some((key, time)) = line.split_once('\t')
            && let Ok(time) = time.parse()
        {
            times.insert(key, time);
        }
    }

    println!(
        "Nanoseconds a call, medians of 21 batches. The peer is PAPI, or for steal, opening and scanning /proc/stat"
    );
    for (case, max_ratio) in CASES {
        let get_time = |caller: &str| times.get(&*format!("{caller} {case}")).copied();
        let results = ["Rust", "C", "papi.h", "Python", "peer"]
            .into_iter()
            .filter_map(|caller| Some(format!("{caller} {:.0}", get_time(caller)?)));
        println!("  {case}: {}", results.collect::<Vec<_>>().join(", "));
        if let Some(max_ratio) = max_ratio {
            let peer_time = get_time("peer").with_context(|| format!("no peer time for case `{case}`"))?;
            if let Some(slower_time) = ["Rust", "C"].into_iter().filter_map(get_time).reduce(f64::max) {
                print_verdict("the slower of Rust and C / the peer", slower_time / peer_time, max_ratio);
            }
            if let Some(time) = get_time("papi.h") {
                print_verdict("papi.h / the peer", time / peer_time, max_ratio);
            }
        }
        if let Some((python, c)) = get_time("Python").zip(get_time("C")).filter(|_| case != "start and stop") {
            print_verdict("nanoseconds that Python adds", python - c, 300.0);
        }
    }
    Ok(())
}
