#[retro::task(on = _ => standard(), max_retries = 8)]
pub async fn run(url: &str) -> Result<usize, String> {
    Ok(url.len())
}

fn main() {}
