pub struct Fault;

#[retro::retro(deadline = 1s)]
pub async fn run() -> Result<(), Fault> {
    Ok(())
}

fn main() {}
