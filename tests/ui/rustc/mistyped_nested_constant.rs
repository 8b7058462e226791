const BUSY: u16 = 503;

#[retro::retro(on = Ok(Some(BUZY)) => constant(1s))]
pub fn run() -> Result<Option<u16>, ()> {
    Ok(Some(BUSY))
}

fn main() {}
