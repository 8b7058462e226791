#[retro::retro]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
