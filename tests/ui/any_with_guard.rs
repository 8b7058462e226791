#[retro::retro(on = any(Busy, Down) if true => constant(1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
