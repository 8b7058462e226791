#[retro::retro(
    on = Ok(()) => constant(1).capp(2s),
    max_duration = 5sec,
    attempt = attempt,
)]
pub fn run() -> Result<(), u64> {
    Err(attempt.number())
}

fn main() {
    run().unwrap_err();
}
