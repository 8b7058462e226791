#[retro::retro(on = _ => exponential(0.5, 1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
