#[retro::retro(on = _ => constant(1s).max_retries(-1))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
