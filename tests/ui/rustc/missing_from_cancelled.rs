use DbError::*;

pub enum DbError {
    BadConn,
    NoRows,
}

#[retro::retro(on = _ => constant(1s), cancel = token)]
pub fn run(token: retro::CancellationToken) -> Result<(), DbError> {
    Err(BadConn)
}

fn main() {}
