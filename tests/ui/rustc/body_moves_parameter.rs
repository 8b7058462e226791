#[retro::retro(on = _ => constant(1s))]
pub fn run(text: String) -> Result<(), ()> {
    drop(text);
    Ok(())
}

fn main() {}
