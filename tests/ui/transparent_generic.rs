#[derive(Debug, thiserror::Error, retro::Transparent)]
pub enum App<E> {
    #[error(transparent)]
    Inner(E),
}

fn main() {}
