type Lookup = Option<u8>;

#[retro::retro(on = _ => constant(1s))]
pub fn run() -> Lookup {
    None
}

fn main() {}
