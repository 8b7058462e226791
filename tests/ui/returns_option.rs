#[retro::retro(on = _ => constant(1s))]
pub fn run() -> Option<u8> {
    None
}

fn main() {}
