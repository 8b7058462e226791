#[retro::task(on = _ => standard(), max_retries = 8, timeout = 30s => String::new())]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
