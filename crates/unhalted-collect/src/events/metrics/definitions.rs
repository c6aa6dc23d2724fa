//! The metrics. Their formulas use quantities, such as `l2_misses`, that each processor's table defines.

pub struct Definition {
    pub name: &'static str,
    /// perf's names for the same or the closest metric, separated by spaces.
    pub aliases: &'static str,
    pub unit: &'static str,
    pub formula: &'static str,
    pub description: &'static str,
}

pub struct Group {
    pub name: &'static str,
    /// perf's names for similar groups, separated by spaces.
    pub aliases: &'static str,
    pub metrics: &'static [Definition],
}

const fn define(
    name: &'static str,
    aliases: &'static str,
    unit: &'static str,
    formula: &'static str,
    description: &'static str,
) -> Definition {
    Definition { name, aliases, unit, formula, description }
}

const MPKI: &str = "per 1k insn";
const SLOTS: &str = "% of slots";

#[rustfmt::skip]
pub static GROUPS: &[Group] = &[
    Group { name: "pipeline", aliases: "Summary", metrics: &[
        define("ipc", "insn_per_cycle tma_info_thread_ipc", "insn per cycle", "instructions / cycles",
            "Instructions retired in each cycle"),
        define("cpi", "tma_info_thread_cpi", "cycles per insn", "cycles / instructions",
            "Cycles for each instruction retired"),
        define("frontend_cycles_idle", "frontend_stalled_cycles", "% of cycles", "100 * frontend_stalls / cycles",
            "Cycles in which the front end supplied nothing"),
        define("backend_cycles_idle", "backend_stalled_cycles", "% of cycles", "100 * backend_stalls / cycles",
            "Cycles in which the back end accepted nothing"),
    ] },
    Group { name: "flops", aliases: "fp", metrics: &[
        define("gflops", "tma_info_system_gflops", "GFLOP/s", "flop_count / 1e9 / seconds",
            "Floating-point operations of any precision; a fused multiply-add is two"),
        define("dp_gflops", "", "GFLOP/s", "double_flop_count / 1e9 / seconds", "Double-precision operations"),
        define("sp_gflops", "", "GFLOP/s", "single_flop_count / 1e9 / seconds", "Single-precision operations"),
    ] },
    Group { name: "cache", aliases: "CacheMisses", metrics: &[
        define("l1d_miss_rate", "", "% of accesses", "100 * l1d_misses / l1d_accesses",
            "Accesses that missed the L1 data cache"),
        define("l1d_mpki", "L1MPKI tma_info_memory_l1mpki l1d_cache_mpki", MPKI, "1000 * l1d_misses / instructions",
            "Misses in the L1 data cache"),
        define("l1i_mpki", "l1i_cache_mpki", MPKI, "1000 * l1i_misses / instructions",
            "Misses in the L1 instruction cache"),
        define("l2_miss_rate", "", "% of accesses", "100 * l2_misses / l2_accesses", "Accesses to L2 that missed it"),
        define("l2_mpki", "L2MPKI tma_info_memory_l2mpki l2_cache_mpki", MPKI, "1000 * l2_misses / instructions",
            "Misses in L2"),
        define("l3_miss_rate", "llc_miss_rate", "% of accesses", "100 * l3_misses / l3_accesses",
            "Accesses to the last-level cache that missed it"),
        define("l3_mpki", "L3MPKI tma_info_memory_l3mpki", MPKI, "1000 * l3_misses / instructions",
            "Misses in the last-level cache"),
        define("l1d_fill_bandwidth", "", "GB/s", "64 * l1d_fills / 1e9 / seconds",
            "Lines brought into the L1 data cache"),
    ] },
    Group { name: "tlb", aliases: "MemoryTLB", metrics: &[
        define("dtlb_mpki", "", MPKI, "1000 * dtlb_walks / instructions", "Page walks for data"),
        define("itlb_mpki", "", MPKI, "1000 * itlb_walks / instructions", "Page walks for code"),
    ] },
    Group { name: "branch", aliases: "Branches branch_prediction", metrics: &[
        define("branch_miss_rate", "branch_misprediction_ratio branch_misprediction_rate", "% of branches",
            "100 * mispredicted_branches / retired_branches", "Branches that were mispredicted"),
        define("branch_mpki", "", MPKI, "1000 * mispredicted_branches / instructions", "Mispredicted branches"),
    ] },
    Group { name: "memory", aliases: "MemoryBW", metrics: &[
        define("memory_bandwidth", "memory_bandwidth_total DRAM_BW_Use tma_info_system_dram_bw_use", "GB/s",
            "memory_bytes / 1e9 / seconds", "Reads and writes at the memory controllers, for the whole machine"),
        define("memory_read_bandwidth", "memory_bandwidth_read", "GB/s", "memory_read_bytes / 1e9 / seconds",
            "Reads at the memory controllers, for the whole machine"),
        define("memory_write_bandwidth", "memory_bandwidth_write", "GB/s", "memory_write_bytes / 1e9 / seconds",
            "Writes at the memory controllers, for the whole machine"),
        define("memory_read_estimate", "", "GB/s", "64 * memory_fills / 1e9 / seconds",
            "An estimate of the target's own reads, from the core's misses; it omits some prefetches"),
    ] },
    Group { name: "TopdownL1", aliases: "topdown PipelineL1 tma_L1_group Topdown_L1", metrics: &[
        define("retiring", "", SLOTS, "100 * retiring", "Issue slots that did useful work"),
        define("bad_speculation", "", SLOTS, "100 * bad_speculation", "Slots lost to work that was discarded"),
        define("frontend_bound", "", SLOTS, "100 * frontend_bound", "Slots that the front end left empty"),
        define("backend_bound", "", SLOTS, "100 * backend_bound", "Slots that the back end could not accept"),
        define("smt_contention", "", SLOTS, "100 * smt_contention", "Slots that went to the core's other thread"),
    ] },
    Group { name: "TopdownL2", aliases: "PipelineL2 tma_L2_group", metrics: &[
        define("heavy_operations", "retiring_microcode retiring_from_microcode", SLOTS, "100 * heavy_operations",
            "Retiring: instructions of several operations, or on AMD microcoded ones"),
        define("light_operations", "retiring_fastpath retiring_from_fastpath", SLOTS,
            "100 * (retiring - heavy_operations)", "Retiring: the other instructions"),
        define("branch_mispredicts", "bad_speculation_mispredicts bad_speculation_from_mispredicts", SLOTS,
            "100 * branch_mispredicts", "Bad speculation: after mispredicted branches"),
        define("machine_clears", "bad_speculation_pipeline_restarts bad_speculation_from_pipeline_restarts", SLOTS,
            "100 * (bad_speculation - branch_mispredicts)", "Bad speculation: after other pipeline flushes"),
        define("fetch_latency", "frontend_bound_latency frontend_bound_by_latency", SLOTS, "100 * fetch_latency",
            "Front end: cycles in which it supplied nothing"),
        define("fetch_bandwidth", "frontend_bound_bandwidth frontend_bound_by_bandwidth", SLOTS,
            "100 * (frontend_bound - fetch_latency)", "Front end: cycles in which it supplied too little"),
        define("memory_bound", "backend_bound_memory backend_bound_by_memory", SLOTS, "100 * memory_bound",
            "Back end: waits for caches and memory"),
        define("core_bound", "backend_bound_cpu backend_bound_by_cpu", SLOTS, "100 * (backend_bound - memory_bound)",
            "Back end: waits for execution units and results"),
    ] },
    Group { name: "os", aliases: "", metrics: &[
        define("cs_per_second", "", "/sec", "context-switches / seconds", "Context switches"),
        define("migrations_per_second", "", "/sec", "cpu-migrations / seconds", "Moves to another CPU"),
        define("page_faults_per_second", "", "/sec", "page-faults / seconds", "Page faults"),
    ] },
];
