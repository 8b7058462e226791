#[retro::retro(on = _ => standard().max_attempts(3), max_attempts = 5)]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
