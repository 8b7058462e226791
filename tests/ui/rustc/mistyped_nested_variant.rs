use DbError::*;

pub enum DbError {
    BadConn,
    NoRows,
}

#[retro::retro(on = Some(BadCon) => constant(1s))]
pub fn run() -> Result<(), Option<DbError>> {
    Err(Some(BadConn))
}

fn main() {}
