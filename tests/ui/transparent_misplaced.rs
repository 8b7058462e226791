#[derive(Debug, thiserror::Error, retro::Transparent)]
pub enum App {
    #[error("failed")]
    #[transparent]
    Io(std::io::Error),
}

fn main() {}
