#![deny(deprecated)]

#[retro::retro(on = _ => constant(1s))]
#[track_caller]
pub fn line() -> std::io::Result<u32> {
    Ok(std::panic::Location::caller().line())
}

fn main() {}
