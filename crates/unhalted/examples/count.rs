//! Counts a function call, and then regions on two threads: `cargo run --package unhalted --example count`.

use std::hint::black_box;
use unhalted::{EventSet, Regions, Target};

fn fill_memory() {
    black_box(vec![1u8; 1 << 25]);
}

fn main() -> unhalted::Result<()> {
    let mut set = EventSet::new(Target::Thread);
    set.add("task-clock,page-faults,steal,instructions")?;
    set.start()?;
    fill_memory();
    let counts = set.stop()?;
    for (index, event) in counts.events().iter().enumerate() {
        let value = counts.integer(index).map_or("unknown".into(), |value| format!("{value} {}", event.integer_unit()));
        println!("{:<14} {value}", event.name());
    }

    let regions = Regions::new("task-clock,page-faults")?;
    let solve = || {
        let _solve = regions.enter("solve")?;
        for _ in 0..3 {
            let _step = regions.enter("step")?;
            fill_memory();
        }
        unhalted::Result::Ok(())
    };
    std::thread::scope(|scope| {
        let other_thread = scope.spawn(solve);
        solve().and(other_thread.join().expect("the other thread has panicked"))
    })?;
    print!("{}", regions.summary()?);
    Ok(())
}
