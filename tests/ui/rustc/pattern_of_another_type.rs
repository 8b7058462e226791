use DbError::*;

pub enum DbError {
    BadConn,
    NoRows,
}

#[retro::retro(on = std::io::ErrorKind::TimedOut => constant(1s))]
pub fn run() -> Result<(), DbError> {
    Err(BadConn)
}

fn main() {}
