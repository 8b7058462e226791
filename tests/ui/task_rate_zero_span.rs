#[retro::task(on = _ => stop, rate_limit = (100, 0s))]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
