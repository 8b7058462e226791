#[retro::retro(on = _ => constant(1s).equal_jitter().full_jitter())]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
