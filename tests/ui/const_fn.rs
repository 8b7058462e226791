#[retro::retro(on = _ => constant(1s))]
pub const fn run() -> Result<(), ()> {
    Ok(())
}

fn main() {}
