#[retro::task(on = _ => stop, rate_limit = 100)]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
