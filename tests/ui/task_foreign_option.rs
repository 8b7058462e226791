#[retro::task(on = _ => standard(), max_retries = 8, budget = &BUDGET)]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
