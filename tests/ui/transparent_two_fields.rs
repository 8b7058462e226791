#[derive(retro::Transparent)]
#[error(transparent)]
pub struct App(std::io::Error, u8);

fn main() {}
