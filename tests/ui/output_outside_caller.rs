#[retro::retro(on = Ok(None) => constant(1s), output = Option<u8>)]
pub fn run() -> Result<Option<u8>, std::io::Error> {
    Ok(None)
}

fn main() {}
