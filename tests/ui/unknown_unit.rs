#[retro::retro(on = _ => constant(5min))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
