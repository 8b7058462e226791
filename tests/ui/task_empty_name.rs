#[retro::task(name = "", on = _ => standard(), max_retries = 8)]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
