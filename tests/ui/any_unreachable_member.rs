#[retro::retro(on = Busy => stop, on = any(Down, Busy) => constant(1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
