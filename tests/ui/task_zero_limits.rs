#[retro::task(on = _ => stop, concurrency = 0, rate_limit = (0, 1s))]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
