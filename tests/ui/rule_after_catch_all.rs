#[retro::retro(
    on = _ => constant(1s),
    on = std::io::ErrorKind::NotFound => stop,
)]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
