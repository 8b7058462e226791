#[retro::retro(on = _ => constant(1s).jitter(0.2))]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
