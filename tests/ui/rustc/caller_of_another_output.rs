#[retro::retro(caller = caller)]
pub fn run(caller: &retro::Caller<std::io::Error, u16>) -> std::io::Result<String> {
    Ok(String::new())
}

fn main() {}
