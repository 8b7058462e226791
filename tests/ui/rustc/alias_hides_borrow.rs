#[derive(Debug, thiserror::Error)]
#[error("unexpected {0}")]
pub struct Token<'a>(&'a str);

type Parsed<'a> = Result<(), Token<'a>>;

#[retro::retro(on = Token(_) => constant(1s))]
pub fn run(text: &str) -> Parsed<'_> {
    Err(Token(text))
}

fn main() {}
