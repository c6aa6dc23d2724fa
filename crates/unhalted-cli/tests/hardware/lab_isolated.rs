//! A guest whose CPU 1 is isolated, with no timer tick.

use crate::*;

fn count_cpu1_interrupts() -> u64 {
    let table = std::fs::read_to_string("/proc/interrupts").unwrap();
    table.lines().skip(1).filter_map(|line| line.split_whitespace().nth(2)?.parse::<u64>().ok()).sum()
}

/// Spins without reading the clock, or making any other system call.
fn start_syscall_free_loop() -> Load {
    pin_to_cpu(0);
    let load = Load::repeat("critical", 1, || || counted_loop(25_000_000));
    std::thread::sleep(50 * MS);
    load
}

#[test]
#[ignore = "runs in the lab"]
fn isolated_cpu_gets_no_interrupts() {
    let _load = start_syscall_free_loop();
    let before = count_cpu1_interrupts();
    std::thread::sleep(400 * MS);
    let baseline = count_cpu1_interrupts() - before;
    let commands = [
        "-d 0.1 -n 6 --source bpf",
        "-d 0.1 -n 6 --source perf",
        "stat -a -e cycles,cs,busy -I 100 --interval-count 6",
    ];
    for arguments in commands {
        let count_at_spawn = count_cpu1_interrupts();
        let (mut child, mut lines) = spawn_with_merged_output(&format!("{arguments} --format json"));
        lines.next();
        let before = count_cpu1_interrupts();
        std::thread::sleep(400 * MS);
        let interrupt_count = count_cpu1_interrupts() - before;
        assert!(lines.count() > 5 && child.wait().unwrap().success());
        println!(
            "{arguments}: {interrupt_count} interrupts against {baseline} without; {} while it started",
            before - count_at_spawn
        );
        // The kernel occasionally sends an unrelated interrupt. One interrupt per interval would give 4.
        assert!(interrupt_count <= baseline.max(2));
    }
}

#[test]
#[ignore = "runs in the lab"]
fn spinner_without_kernel_entry_is_busy() {
    let _load = start_syscall_free_loop();
    for (source, expected_source) in [("bpf", "bpf"), ("perf", "idle-clock")] {
        for row in &filter_rows(&run_top_json(&format!("-d 0.1 -n 3 --source {source}")), "cpu", 1) {
            assert!(row["source"] == expected_source && row["cycles"].is_null(), "{row}");
            assert!(get_number(row, "busy_pct") > 99.0, "{row}");
        }
    }
    // An isolated CPU is counted only if -C selects it.
    let row = &run_top_json("-d 0.1 -n 1 -C 1")[0];
    assert!(row["cycles"].is_number() && get_number(row, "user_pct") > 95.0, "{row}");
}

#[test]
#[ignore = "runs in the lab"]
fn idle_isolated_cpu_has_unknown_counters() {
    pin_to_cpu(0);
    std::thread::sleep(50 * MS);
    let rows = filter_rows(&run_top_json("-d 0.1 -n 2"), "cpu", 1);
    assert_eq!(rows.len(), 2);
    assert!(rows.iter().all(|row| row["source"] == "bpf" && get_number(row, "busy_pct") < 5.0), "{rows:?}");
    let output = create_command("stat -a -A -e cycles --timeout 50 -x ,").output().unwrap();
    assert!(decode_utf8(&output.stderr).contains("CPU1,<not counted>,"), "{output:?}");
}
