#[retro::retro(on = Ok(()) => stop, _ => constant(1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
