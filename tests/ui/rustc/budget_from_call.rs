fn budget() -> retro::Budget {
    retro::Budget::new(10, 0.1)
}

#[retro::retro(on = _ => standard(), budget = &budget())]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
