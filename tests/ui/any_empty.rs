#[retro::retro(on = any() => constant(1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
