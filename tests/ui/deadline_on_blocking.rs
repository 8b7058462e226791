#[retro::retro(on = _ => constant(1s), deadline = 5s)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
