#[retro::retro(on = _ => constant(1s).jitter_by(50))]
pub fn run() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
