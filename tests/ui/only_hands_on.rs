#[retro::retro(on = _ => standard())]
pub fn run() -> impl Future<Output = std::io::Result<Vec<u8>>> {
    let read = std::fs::read("cache");
    async move { read }
}

fn main() {}
