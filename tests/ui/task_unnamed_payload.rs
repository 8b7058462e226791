#[retro::task(on = _ => standard(), max_retries = 8)]
pub async fn run((a, b): (u8, u8)) -> Result<u8, String> {
    Ok(a + b)
}

fn main() {}
