#[retro::retro(on = _ => max_retries(3))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
