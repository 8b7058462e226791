#[retro::retro(
    on = std::io::ErrorKind::NotFound => stop,
    on = std::io::ErrorKind::NotFound => constant(1s),
)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
