pub fn run() -> std::io::Result<Vec<u8>> {
    retro::retry!(on = _ => standard(), carry = path, timeout = 1s, || std::fs::read("cache"))
}

fn main() {}
