#[retro::retro(on = _ => constant(1s), hedge = 5ms)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
