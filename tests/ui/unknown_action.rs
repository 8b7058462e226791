#[retro::retro(on = _ => backoff)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
