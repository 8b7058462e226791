#[retro::retro(on = any(Busy { wait }, Down) => constant(1s).after(*wait))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
