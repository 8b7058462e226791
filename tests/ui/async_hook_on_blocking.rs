#[retro::retro(on = _ => constant(1s), on_retry = async |_| {})]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
