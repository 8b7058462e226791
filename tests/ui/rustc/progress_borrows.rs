#[retro::retro(on = _ => constant(1s), progress = offset)]
pub fn run(offset: &std::cell::Cell<u64>) -> Result<(), std::io::Error> {
    offset.set(1);
    Ok(())
}

fn main() {}
