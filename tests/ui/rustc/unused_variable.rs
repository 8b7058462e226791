#![deny(unused_variables)]

#[retro::retro(on = _ => constant(1s))]
pub fn run() -> Result<(), ()> {
    let unused = 1;
    Ok(())
}

fn main() {}
