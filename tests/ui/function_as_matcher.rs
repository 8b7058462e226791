#[retro::retro(
    on = is_transient => standard(),
    on = retro::io::is_transient => standard(),
    on = |e| e.raw_os_error().is_some() => standard(),
)]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
