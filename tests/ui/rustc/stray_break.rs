#[retro::retro(on = _ => constant(1s))]
pub fn run(early: bool) -> Result<(), ()> {
    if early {
        break;
    }
    Ok(())
}

fn main() {}
