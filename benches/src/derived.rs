//! A failure's cost, in programs with few and with many types that derive `Transparent`.

use std::fs;

use crate::build_time::{WORKSPACE, cargo, new_crate};
use crate::measure::instructions;

const TYPE: &str = "#[derive(Debug, thiserror::Error, retro::Transparent)]
#[error(transparent)]
pub struct Wrapper{n}(std::io::Error);
";

const MAIN: &str = "
#[retro::retro(on = std::io::ErrorKind::TimedOut => constant(0s).max_retries(*failures + 1))]
fn run(failures: &u64, left: &mut u64) -> Result<(), Wrapper5> {
    *left -= 1;
    if *left == 0 { Ok(()) } else { Err(Wrapper5(std::io::ErrorKind::TimedOut.into())) }
}

fn main() {
    let failures: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    run(&failures, &mut (failures + 1)).unwrap();
}";

pub fn report() -> anyhow::Result<()> {
    let dependencies = format!("retro = {{ path = '{WORKSPACE}/retro' }}\nthiserror = '2'");
    let folder = new_crate("[[bin]]\nname = 'probe'\npath = 'main.rs'", &dependencies)?;
    println!("\n{:<34} instructions", "a retry through a derived type");
    for count in [10, 1_000] {
        let types: String = (0..count).map(|n| TYPE.replace("{n}", &n.to_string())).collect();
        fs::write(folder.path().join("main.rs"), types + MAIN)?;
        cargo(folder.path(), "build --release")?;
        let cost = instructions(&folder.path().join("target/release/probe"), &[], 10_000)?;
        println!("  {:<32} {cost:>12.0}", format!("one of {count}"));
    }
    Ok(())
}
