#[retro::retro(breaker = _breaker)]
pub fn run(_breaker: &retro::Breaker) -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
