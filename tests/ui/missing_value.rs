#[retro::retro(on = _ => constant(1s), max_retries)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
