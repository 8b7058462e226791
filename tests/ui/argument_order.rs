#[retro::retro(on = _ => exponential(10ms, 2))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
