#[retro::retro(on = _ => constant(1s), reset_after = 0s)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
