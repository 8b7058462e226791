#[retro::retro(on = _ => constant(1s), soft_timeout = 1s)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
