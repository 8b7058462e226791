#[retro::task(on = _ => standard(), max_retries = 8)]
pub fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
