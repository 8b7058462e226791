#[retro::retro(on = _ => exponential(2, 0s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
