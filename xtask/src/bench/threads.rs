//! Measures what thread states cost to keep for a real server, and how fast `report --task` reads them.

use super::switches::format_perf_sched_command;
use super::{Bench, print_verdict};
use crate::shell::{Background, capture_output, install, measure_time_and_memory};
use anyhow::{Context, Result};
use std::net::TcpListener;
use std::time::Duration;

pub fn run(bench: &Bench) -> Result<()> {
    install(&["redis-server"])?;
    let Bench { unhalted, directory, load_cpu, tool_cpu } = bench;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let _server = Background::start(&format!(
        "taskset -c {load_cpu} redis-server --bind 127.0.0.1 --port {port} --save '' --dir {directory}"
    ))?;
    std::thread::sleep(Duration::from_millis(500));
    let redis_load = format!("taskset -c {tool_cpu} redis-benchmark -q -p {port} -c 4 -n 150000 -t get,set");
    let pipe_load = format!("taskset -c {load_cpu} perf bench sched pipe -l 200000");
    for (name, load, task, max_bytes) in
        [("redis-benchmark", redis_load, "redis-server", 8.0), ("the pipe storm", pipe_load, "sched-pipe", 5.0)]
    {
        let summary = capture_output(&format!(
            "{unhalted} record -e none --overwrite -o {directory}/threads.uhr -- {load} 2>&1 >/dev/null"
        ))?;
        capture_output(&format_perf_sched_command(&format!("-m 16M -o {directory}/sched.data -- {load} >/dev/null")))?;
        let switch_count = summary.split(", ").find_map(|part| part.strip_suffix(" switches")?.parse::<f64>().ok());
        let switch_count = switch_count.with_context(|| format!("record printed no number of switches: {summary}"))?;
        let read_size =
            |name: &str| std::fs::metadata(format!("{directory}/{name}")).map(|metadata| metadata.len() as f64);
        println!(
            "{switch_count} switches under {name}; perf sched record takes {:.0} bytes for each",
            read_size("sched.data")? / switch_count
        );
        print_verdict("bytes a switch", read_size("threads.uhr")? / switch_count, max_bytes);
        let own = measure_time_and_memory(&format!("{unhalted} report {directory}/threads.uhr --task {task}"), 5)?;
        let peer = measure_time_and_memory(&format!("perf sched latency -i {directory}/sched.data"), 3)?;
        println!(
            "  report --task: {:.3} s, {:.0} MB; perf sched latency: {:.3} s, {:.0} MB",
            own.seconds, own.memory_mb, peer.seconds, peer.memory_mb
        );
        print_verdict("time / perf's", own.seconds / peer.seconds, 1.0 / 3.0);
    }
    Ok(())
}
