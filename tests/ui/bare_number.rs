#[retro::retro(on = _ => constant(100))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
