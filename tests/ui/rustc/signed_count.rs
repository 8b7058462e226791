#[retro::retro(on = _ => constant(1s), max_retries = limit)]
pub fn run(limit: i64) -> Result<(), ()> {
    Ok(())
}

fn main() {}
