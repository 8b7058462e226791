use DbError::*;

pub enum DbError {
    BadConn,
    NoRows,
}

#[retro::retro(on = _ => constant(1s), timeout = 1s)]
pub async fn run() -> Result<(), DbError> {
    Err(BadConn)
}

fn main() {}
