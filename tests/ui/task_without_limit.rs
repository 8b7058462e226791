#[retro::task(on = _ => standard())]
pub async fn run() -> Result<(), String> {
    Ok(())
}

fn main() {
    let _ = (run::job(), run::handler());
}
