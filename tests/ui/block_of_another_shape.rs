async fn fetch() -> std::io::Result<u8> {
    Ok(0)
}

pub async fn run() -> std::io::Result<u8> {
    retro::retry!(on = _ => standard(), fetch()).await?;
    retro::retry!(on = _ => standard(), || async { fetch().await }).await?;
    retro::retry!(on = _ => standard(), async || fetch().await).await?;
    retro::retry!(on = _ => standard(), |attempt| Ok(attempt))?;
    retro::retry!(async { fetch().await }, on = _ => standard()).await
}

fn main() {}
