#[retro::retro(on = _ => constant(1s).cap(1s).cap(2s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
