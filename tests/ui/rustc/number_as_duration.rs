#[retro::retro(on = _ => constant(wait))]
pub fn run(wait: u64) -> Result<(), ()> {
    Ok(())
}

fn main() {}
