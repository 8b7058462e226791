#[retro::retro(on = _ =>)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
