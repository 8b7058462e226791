#[retro::task(on = _ => stop, concurrency = _most)]
pub async fn run(_most: u32) -> Result<(), String> {
    Ok(())
}

fn main() {}
