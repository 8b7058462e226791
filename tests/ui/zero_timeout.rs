#[retro::retro(on = _ => constant(1s), timeout = 0s)]
pub async fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
