#[retro::retro(on = _ => standard(), budget = &retro::Budget::new(_burst, 0.1))]
pub fn run(_burst: u32) -> std::io::Result<()> {
    Ok(())
}

fn main() {}
