type Lookup = Option<u8>;

#[retro::retro(on = _ => constant(1s), on_retry = |_| {})]
pub async fn run() -> Lookup {
    None
}

fn main() {}
