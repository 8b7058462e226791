#[retro::retro(on = _ => standard().max_after(1m))]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
