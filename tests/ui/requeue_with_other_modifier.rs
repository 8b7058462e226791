#[retro::task(on = _ => requeue.cap(1s))]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {}
