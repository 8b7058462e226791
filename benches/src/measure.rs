//! Instructions, time and allocations for one operation.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Context;

/// The argument with which this program runs one case under callgrind.
pub const CHILD: &str = "repeat";

pub struct Group {
    pub name: String,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: &'static str,
    /// Does the operation this many times.
    pub run: fn(u64),
    pub repeats: u64,
    pub future_size: Option<usize>,
}

pub fn report(group: &Group) -> anyhow::Result<()> {
    println!("\n{:<34} instructions        ns  allocations  future bytes", group.name);
    for case in &group.cases {
        let once = |times| allocation_counter::measure(|| (case.run)(times)).count_total as f64;
        // The first run may set up statics.
        (case.run)(1);
        let allocations = (once(200) - once(100)) / 100.0;
        let size = case.future_size.map(|size| size.to_string()).unwrap_or_default();
        println!(
            "  {:<32} {:>12.0} {:>9.1} {allocations:>12.0} {size:>13}",
            case.name,
            instructions(
                &std::env::current_exe()?,
                &[CHILD, &group.name, case.name],
                case.repeats.min(10_000)
            )?,
            nanoseconds(case)
        );
    }
    Ok(())
}

/// The difference of two runs, which cancels start-up and any warm-up. The program's last argument
/// is how often it repeats its operation.
pub fn instructions(program: &Path, arguments: &[&str], times: u64) -> anyhow::Result<f64> {
    let total = |times: u64| -> anyhow::Result<f64> {
        let output = Command::new("valgrind")
            .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
            .arg(program)
            .args(arguments)
            .arg(times.to_string())
            .output()
            .context("cannot run valgrind")?;
        let log = String::from_utf8(output.stderr)?;
        anyhow::ensure!(output.status.success(), "{log}");
        let collected = log.split("Collected : ").nth(1).and_then(|rest| rest.lines().next());
        Ok(collected.context("callgrind gave no total")?.parse()?)
    };
    Ok((total(2 * times)? - total(times)?) / times as f64)
}

/// Likewise a difference, of the best of nine runs each. They take turns, since a slow spell of
/// the machine that fell on only one side would go whole into the difference.
fn nanoseconds(case: &Case) -> f64 {
    let seconds = |times| {
        let start = Instant::now();
        (case.run)(times);
        start.elapsed().as_secs_f64()
    };
    let (mut short, mut long) = (f64::MAX, f64::MAX);
    for _ in 0..9 {
        short = short.min(seconds(case.repeats));
        long = long.min(seconds(2 * case.repeats));
    }
    (long - short) * 1e9 / case.repeats as f64
}
