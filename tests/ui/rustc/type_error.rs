#[retro::retro(on = _ => constant(1s))]
pub async fn run() -> Result<u8, ()> {
    Ok("seven")
}

fn main() {}
