pub struct Mailer;

impl Mailer {
    #[retro::task(on = _ => standard(), max_retries = 8)]
    pub async fn send(&self) -> Result<(), String> {
        Ok(())
    }
}

fn main() {}
