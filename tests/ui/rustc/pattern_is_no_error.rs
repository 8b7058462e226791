pub enum DbError {
    BadConn,
    NoRows,
}

#[retro::retro(on = DbError::BadConn => constant(1s))]
pub fn run() -> Result<(), std::io::Error> {
    Ok(())
}

fn main() {}
