#[retro::retro(on = reqwest::StatusCode::BAD_GATEWAY => standard())]
pub fn run() -> reqwest::Result<()> {
    Ok(())
}

fn main() {}
