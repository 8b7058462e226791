#[retro::retro(on = _ => constant(1s))]
pub fn run() -> impl Future<Output = Result<(), ()>> {
    std::future::ready(Ok(()))
}

fn main() {}
