//! Tests that draw the screen for synthetic machines.

use super::*;
use ratatui::layout::Rect;
use unhalted_collect::{Options, Root};
use unhalted_testkit::FakeRoot;

/// Returns a monitor of a synthetic machine with `cpu_count` CPUs, and its first sample.
fn sample_machine(cpu_count: u32) -> (Monitor, Sample) {
    let root = FakeRoot::server(cpu_count);
    let mut monitor = Monitor::open(Options { root: Root::new(root.path()).unwrap(), ..Options::default() }).unwrap();
    root.set_ticks(cpu_count, Duration::from_millis(50));
    std::thread::sleep(Duration::from_millis(50));
    let sample = monitor.sample().unwrap();
    (monitor, sample)
}

/// Draws `screen`, and returns its text with each run of spaces collapsed to one.
fn render_text(screen: &Screen, width: u16, height: u16) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    screen.draw(&mut buffer);
    let text: String = buffer.content.iter().map(|cell| cell.symbol()).collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn draws_at_any_window_size() {
    for cpu_count in [4, 12, 40, 132, 1_024] {
        let (monitor, sample) = sample_machine(cpu_count);
        let mut screen = Screen::new(&monitor, Duration::from_secs(1), None, None);
        screen.add_live_sample(sample, &monitor);
        for key in [Key::End, Key::Char(b'g'), Key::Char(b'g'), Key::Char(b'?')] {
            screen.handle_key(key);
            for width in [0, 1, 29, 30, 31, 45, 80, 139, 140, 250] {
                for height in 0..36 {
                    let has_key_line = render_text(&screen, width, height).contains("q quit");
                    assert_eq!(has_key_line, width >= 30 && height >= 7, "{cpu_count} CPUs in {width}x{height}");
                }
            }
        }
    }
}

#[test]
fn counter_modes_need_counters() {
    let (monitor, sample) = sample_machine(4);
    let mut screen = Screen::new(&monitor, Duration::from_secs(1), None, None);
    screen.add_live_sample(sample, &monitor);
    assert!(!render_text(&screen, 100, 24).contains("MHz"));
    assert!(screen.handle_key(Key::Char(b'b')).is_none());
}

#[test]
fn each_mode_shows_its_counters() {
    let (monitor, mut sample) = sample_machine(4);
    // The synthetic machine has no PMU, so the counter values are inserted here.
    sample.package_watts = Some(123.0);
    for usage in sample.cpus.iter_mut().flat_map(|cpu| &mut cpu.usage) {
        let half_span = Some(Nanos(usage.span.0 / 2));
        let hardware = usage.hardware.insert(Default::default());
        hardware.span = usage.span;
        hardware.unhalted = half_span;
        hardware.clocked = half_span;
        hardware.coverage = 1.0;
        hardware.cycles = usage.span.0;
        hardware.user_cycles = usage.span.0 / 5;
        hardware.instructions = Some(usage.span.0 * 3);
        hardware.top_down = Some([4.0, 1.0, 2.0, 3.0, 0.0]);
        hardware.sleep = Some([None, None, half_span, None]);
    }
    let mut screen = Screen::new(&monitor, Duration::from_secs(1), None, Some("haltpoll"));
    screen.modes = MODES.iter().collect();
    let expected_by_mode = [
        ["unhlt MHz IPC", " 50.0 2000 3.00 ", "123 W"],
        ["unhlt user sys", " 50.0 10.0 40.0 ", "haltpoll"],
        ["ret spec front back", " 40.0 10.0 20.0 30.0 ", "top-down"],
        ["unhlt C6", " 50.0 50.0 ", "C-states"],
    ];
    for expected in expected_by_mode {
        screen.add_live_sample(sample.clone(), &monitor);
        let text = render_text(&screen, 100, 24);
        assert!(expected.iter().all(|substring| text.contains(substring)), "{expected:?} in {text}");
        screen.handle_key(Key::Char(b'b'));
    }
}
