#[retro::retro(on = _ => constant(1s))]
pub fn run(items: &mut Vec<u8>) -> Result<&mut u8, ()> {
    items.first_mut().ok_or(())
}

fn main() {}
