#[derive(retro::Transparent)]
pub union App {
    code: u8,
}

fn main() {}
