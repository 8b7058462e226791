#[retro::retro(on = bad_conn => constant(1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
