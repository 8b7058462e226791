#[retro::retro(breaker = retro::Breakers::new(retro::Breaker::new(5, 10, 30s), 9).get(&0))]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
