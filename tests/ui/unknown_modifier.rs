#[retro::retro(on = _ => constant(1s).max_retry(3))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
