#[retro::retro(on = _ => standard(), cancel = retro::CancellationToken::new())]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
