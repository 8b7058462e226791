#[retro::retro(breaker = breaker)]
pub fn run(breaker: &retro::Breaker) -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
