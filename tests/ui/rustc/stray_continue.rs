#[retro::retro(on = _ => constant(1s))]
pub async fn run(early: bool) -> Result<(), ()> {
    if early {
        continue;
    }
    Ok(())
}

fn main() {}
