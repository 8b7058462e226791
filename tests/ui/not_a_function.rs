#[retro::retro(on = _ => constant(1s))]
pub struct Client;

fn main() {
    let _ = Client;
}
