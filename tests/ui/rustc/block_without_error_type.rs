use std::io::{self, ErrorKind};

pub async fn run() -> io::Result<u8> {
    retro::retry!(on = ErrorKind::TimedOut => standard(), || {
        std::fs::read("cache")?;
        Ok(())
    })?;
    retro::retry!(on = _ => standard(), timeout = 1s, async { Ok(std::fs::read("cache")?[0]) }).await
}

fn main() {}
