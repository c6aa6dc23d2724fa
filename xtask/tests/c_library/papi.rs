//! The PAPI library, compared with Debian's libpapi by building the same programs against both.

use crate::{repeat_as_nobody, run_with_library};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use unhalted_testkit::*;

const TESTS: &str = "$C/../unhalted-papi/tests";
const OUR_FLAGS: &str = "-Wall -Wextra -Werror $(pkg-config --cflags --libs unhalted-papi)";
const SEPARATOR: &str = "---- the next output ----";

fn needs_compiler() -> bool {
    ["cc", "pkg-config"].into_iter().all(needs_program)
}

/// Returns the output of the C preprocessor for the real `papi.h`, or reports the test as skipped.
fn preprocess_real_header(option: &str) -> Option<String> {
    let arguments = ["-E", option, "-include", "papi.h", "-include", "perfmon/pfmlib.h", "-x", "c", "/dev/null"];
    let output = needs_compiler().then(|| Command::new("cc").args(arguments).output().unwrap())?;
    check_prerequisite("libpapi-dev and libpfm4-dev", output.status.success())
        .then(|| String::from_utf8(output.stdout).unwrap())
}

/// Runs `setup`, builds `source` against each library, and runs `script` with each program as `$PROGRAM`. Returns the
/// real library's output, and then ours.
fn run_with_both(setup: &str, source: &str, script: &str) -> [String; 2] {
    let output = run_with_library(&format!(
        "{setup}
         cc {source} {TESTS}/real_papi_shim.c -o real -lpapi
         cc {source} -o ours {OUR_FLAGS}
         ldd real | grep -q 'libpapi.so'; ldd ours | grep -q libunhalted-papi.so
         for PROGRAM in ./real ./ours; do {script}; echo '{SEPARATOR}'; done"
    ));
    let mut outputs = output.split(SEPARATOR).map(|output| output.trim().to_owned());
    [(); 2].map(|()| outputs.next().unwrap())
}

#[track_caller]
fn assert_same_lines([real, ours]: &[String; 2], min_line_count: usize) {
    let differences: Vec<_> = real.lines().zip(ours.lines()).enumerate().filter(|(_, (a, b))| a != b).collect();
    assert!(differences.is_empty(), "lines of PAPI and of unhalted: {differences:#?}");
    assert_eq!(real.lines().count(), ours.lines().count());
    assert!(real.lines().count() >= min_line_count, "{real}");
}

fn can_run_real_papi() -> bool {
    preprocess_real_header("-P").is_some() && needs_per_process_perf()
}

fn compare_program(name: &str, script: &str, min_line_count: usize) {
    if can_run_real_papi() {
        assert_same_lines(&run_with_both("", &format!("{TESTS}/{name}.c"), script), min_line_count);
    }
}

#[test]
fn statuses_match() {
    compare_program("statuses", "$PROGRAM", 200);
}

#[test]
fn counts_match() {
    compare_program("counts", &repeat_as_nobody("$PROGRAM"), 25);
}

#[test]
fn domains_match() {
    if needs_root() {
        compare_program("domains", "$PROGRAM", 15);
    }
}

#[test]
fn threads_and_attached_sets_match() {
    compare_program("threads", &repeat_as_nobody("$PROGRAM"), 25);
}

#[test]
fn events_and_descriptions_match() {
    compare_program("events", "$PROGRAM", 150);
}

/// Returns the page faults in `report` by each region's path, summed over its entries. A read adds its name to the path.
fn sum_region_faults(report: &Value) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (thread_id, thread) in report["threads"].as_object().unwrap() {
        for region in thread["regions"].as_object().unwrap().values() {
            let get_text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let parent = &thread["regions"][get_text(&region["parent_region_id"])];
            let path = format!("{thread_id}/{}/{}", get_text(&parent["name"]), get_text(&region["name"]));
            let (_, faults) = region.as_object().unwrap().iter().find(|(key, _)| key.ends_with("PAGE-FAULTS")).unwrap();
            let reads = faults.as_object().into_iter().flatten().map(|(key, value)| (format!("{path}/{key}"), value));
            for (path, value) in reads.chain(faults.is_string().then(|| (path.clone(), faults))) {
                *sums.entry(path).or_default() += get_text(value).parse::<u64>().unwrap();
            }
        }
    }
    sums
}

#[test]
fn region_reports_match() {
    if !can_run_real_papi() {
        return;
    }
    let script =
        "mkdir -p $PROGRAM.out/papi_hl_output; touch -d yesterday $PROGRAM.out/papi_hl_output/old.json $PROGRAM.out/*
        PAPI_EVENTS=perf::TASK-CLOCK,perf::PAGE-FAULTS PAPI_OUTPUT_DIRECTORY=$PROGRAM.out $PROGRAM
        ls $PROGRAM.out/papi_hl_output-*; cat $PROGRAM.out/papi_hl_output/*";
    let outputs = run_with_both("", &format!("{TESTS}/regions.c"), script);
    let parts = outputs.each_ref().map(|output| output.split_at(output.find('{').unwrap()));
    assert_same_lines(&parts.map(|(statuses, _)| statuses.to_owned()), 12);
    let expected = [
        ("0//after_stop", 250),
        ("0//outer/read_1", 500),
        ("0//outer/region_value", 3_500),
        ("0/outer/inner", 3_000),
        ("1//worker", 2_000),
    ];
    for (_, report) in parts {
        let sums = sum_region_faults(&serde_json::from_str(report).unwrap());
        assert_eq!(sums.keys().collect::<Vec<_>>(), expected.map(|(path, _)| path), "{report}");
        for (path, fault_count) in expected {
            assert!((fault_count..fault_count + 200).contains(&sums[path]), "{path}: {report}");
        }
    }
}

fn split_identifiers(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Returns an expression for the size of each of PAPI's structs in `declarations`, and for each field's offset and size.
fn list_layout_expressions(declarations: &str) -> Vec<String> {
    let mut expressions = Vec::new();
    for definition in
        declarations.split("typedef ").filter(|text| text.starts_with("struct") || text.starts_with("union"))
    {
        let Some((body, rest)) = definition.split_once('{').and_then(|(_, rest)| rest.split_once('}')) else {
            continue;
        };
        let Some(name) = split_identifiers(rest).next().filter(|name| name.starts_with("PAPI_")) else { continue };
        expressions.push(format!("sizeof({name})"));
        let fields = body.split(';').filter(|field| !field.contains(':'));
        for field in fields.filter_map(|field| split_identifiers(field.split('[').next()?).next_back()) {
            expressions.extend([format!("offsetof({name}, {field})"), format!("sizeof((({name} *)0)->{field})")]);
        }
    }
    expressions
}

#[test]
fn header_has_every_constant_layout_and_function() {
    let Some(declarations) = preprocess_real_header("-P") else { return };
    let macros = preprocess_real_header("-dM").unwrap();
    let macro_names = macros.lines().filter_map(|line| line.split(' ').nth(1)).filter(|name| !name.contains('('));
    let is_constant = |name: &&str| name.starts_with("PAPI_") && !name.contains(char::is_lowercase);
    let constants: BTreeSet<_> = macro_names.chain(split_identifiers(&declarations)).filter(is_constant).collect();

    let mut source = String::from("#include <papi.h>\n#include <stddef.h>\n#include <stdio.h>\n");
    let mut expressions: Vec<_> = constants.into_iter().map(String::from).collect();
    expressions.extend(list_layout_expressions(&declarations));
    // Repeating a declaration is an error if its type differs, and taking its address if the library lacks it.
    for declaration in
        declarations.split(';').filter(|text| !text.contains(['{', '}', '#']) && !text.contains("typedef"))
    {
        let name = declaration.split_once('(').and_then(|(start, _)| split_identifiers(start).next_back());
        if let Some(name) = name.filter(|name| name.starts_with("PAPI_")) {
            source += &format!("void (*volatile address_of_{name})(void) = (void (*)(void)){name};{declaration};\n");
            expressions.push(format!("address_of_{name} != NULL"));
        }
    }
    source += "int main(void) {\n";
    for expression in expressions {
        source += &format!("printf(\"{expression}: %lld\\n\", (long long)({expression}));\n");
    }
    assert_same_lines(&run_with_both(&format!("cat >main.c <<'END'\n{source}}}\nEND"), "main.c", "$PROGRAM"), 800);
}

#[test]
fn differences_are_as_documented() {
    if !needs_compiler() || !needs_per_process_perf() {
        return;
    }
    let output = run_with_library(&format!("cc {TESTS}/differences.c {OUR_FLAGS}; {}", repeat_as_nobody("./a.out")));
    assert_contains(&output, "expected: The event is unknown, or this machine cannot count it: uncore_absent");
}

#[test]
fn installation_does_not_shadow_papi() {
    if !needs_compiler() || !needs_program("c++") {
        return;
    }
    let manual = include_str!("../../../docs/papi.md");
    let example = manual.split_once("```c\n").unwrap().1.split_once("```").unwrap().0;
    let output = run_with_library(&format!(
        "find usr/include usr/lib usr/lib/pkgconfig -maxdepth 1 -name 'papi*' -o -name 'libpapi*'
         cat >main.c <<'END'\n{example}END
         cc -std=c99 -pedantic main.c {OUR_FLAGS}; ./a.out
         c++ -x c++ main.c -Wl,-Bstatic {OUR_FLAGS} -Wl,-Bdynamic; LD_LIBRARY_PATH= ./a.out
         prefix=$(pkg-config --variable=papi_prefix unhalted-papi)
         cc main.c -I$prefix/include -L$prefix/lib -lpapi -Wl,-rpath,$prefix/lib; LD_LIBRARY_PATH= ./a.out
         ldd a.out | grep -q libunhalted-papi.so"
    ));
    let times: Vec<_> = output.lines().map(|line| line.strip_suffix(" ns")?.parse::<u64>().ok()).collect();
    assert!(times.len() == 3 && times.iter().all(Option::is_some), "{output}");
}
