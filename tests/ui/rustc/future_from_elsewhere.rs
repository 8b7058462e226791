type Reply = std::pin::Pin<Box<dyn Future<Output = std::io::Result<u8>>>>;

#[retro::retro(on = _ => constant(1s))]
pub fn fetch(mirror: Option<fn(Option<u16>) -> Reply>) -> Reply {
    if let Some(mirror) = mirror {
        return mirror("80".parse().ok());
    }
    Box::pin(async { Ok(std::fs::read("cache")?[0]) })
}

fn main() {}
