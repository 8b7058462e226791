#[retro::retro(on = _ => requeue)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
