#[retro::retro(on = _ => standard(), carry = ofset)]
pub fn run(_offset: u64) -> std::io::Result<()> {
    Ok(())
}

fn main() {}
