#[retro::task(on = _ => standard(), max_retries = 8)]
pub async fn run<T>(_item: T) -> Result<(), String> {
    Ok(())
}

fn main() {}
