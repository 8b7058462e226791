#[retro::retro(on = _ => constant(5s), max_duration = 5s)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
