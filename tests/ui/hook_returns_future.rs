#[retro::retro(on = _ => constant(1s), on_retry = |_| async {})]
pub async fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
