#[retro::retro(on = _ => exponental(2, 1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
