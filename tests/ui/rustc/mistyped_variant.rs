use DbError::*;

pub enum DbError {
    BadConn,
    NoRows,
}

#[retro::retro(on = BadCon => constant(1s))]
pub fn run() -> Result<(), DbError> {
    Err(BadConn)
}

fn main() {}
