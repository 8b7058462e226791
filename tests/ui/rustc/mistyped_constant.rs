const BUSY: u16 = 503;

#[retro::retro(on = BUZY => constant(1s))]
pub fn run() -> Result<(), u16> {
    Err(BUSY)
}

fn main() {}
