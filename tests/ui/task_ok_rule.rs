#[retro::task(on = Ok(()) => stop)]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
