#[retro::retro(on = _ => constant(999999999999999999999d))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
