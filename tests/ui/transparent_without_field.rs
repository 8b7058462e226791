#[derive(Debug, thiserror::Error, retro::Transparent)]
pub enum App {
    #[error("failed")]
    Io(#[source] std::io::Error),
}

fn main() {}
