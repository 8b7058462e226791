#[retro::retro(on = _ => constant(1s))]
pub fn run() {}

fn main() {}
