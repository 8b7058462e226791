#[retro::retro(on = _ => reject)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
