pub struct Mute;

#[retro::task(on = _ => standard(), max_retries = 8)]
pub async fn run() -> Result<(), Mute> {
    Ok(())
}

fn main() {}
