pub struct Fault;

#[retro::retro(on = _ => constant(1s), breaker = breaker)]
pub fn run(breaker: &retro::Breaker) -> Result<(), Fault> {
    Ok(())
}

fn main() {}
