use std::io::{self, ErrorKind};
use std::num::ParseIntError;

#[derive(Debug, thiserror::Error)]
pub enum App {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Number(#[from] ParseIntError),
}

#[retro::retro(on = ErrorKind::PermissionDenied => stop, on = _ => standard())]
pub fn by_kind() -> Result<(), App> {
    Ok(())
}

#[retro::retro(on = _: ParseIntError => standard())]
pub fn by_type<E: std::error::Error + From<ParseIntError> + 'static>() -> Result<(), E> {
    Ok(())
}

fn main() {}
