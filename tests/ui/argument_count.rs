#[retro::retro(on = _ => exponential(10ms))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
