#[retro::retro(deadline = 0s)]
pub async fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
