#[retro::task(on = _ => standard(), max_retries = 8, timeout = 30s, soft_timeout = 30s)]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
