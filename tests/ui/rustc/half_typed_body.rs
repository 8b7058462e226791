#[retro::retro(on = _ => constant(1s))]
pub fn run(text: &str) -> Result<usize, ()> {
    let length = text.;
    Ok(length)
}

fn main() {
    run("").unwrap();
}
