#[retro::retro(hedge = 2s, timeout = 1s)]
pub async fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
