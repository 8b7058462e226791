#[retro::retro(on = _ => constant(1s).max_duration(5s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
