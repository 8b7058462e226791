#[retro::retro(on = _ => constant(5s), deadline = 1s)]
pub async fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
