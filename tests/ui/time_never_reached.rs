#[retro::retro(on = _ => standard(), timeout = 10s, deadline = 5s)]
pub async fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
