#[retro::task(on = _ => stop, breaker = &BREAKER => String::new())]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
