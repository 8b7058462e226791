#[retro::retro(timeout = 2s, max_retries = 3)]
pub async fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
