#[retro::task(on = _ => standard(), max_retries = 8)]
pub async fn run(#[state] count: &mut u8) -> Result<u8, String> {
    Ok(*count)
}

fn main() {}
