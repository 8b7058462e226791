#[retro::retro(on = _ => random(0s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
