//! Resumes a download from a loopback server that keeps cutting the connection.
//!
//! Two retries are allowed, yet it makes many more: `progress` starts the count afresh whenever an
//! attempt got further. The file is replaced on the way, and a second server stalls.

use anyhow::ensure;
use reqwest::header::{ETAG, HeaderValue, IF_RANGE, RANGE};
use reqwest::{Client, StatusCode};
use retro::retro;
use retro_examples::{Reply, Server, header};

const SIZE: usize = 100_000;

#[derive(Default)]
struct Download {
    bytes: Vec<u8>,
    version: Option<HeaderValue>,
    /// The most that it ever held. Starting over is no progress, or it could go on for ever.
    furthest: usize,
}

impl Download {
    #[retro(
        on = e: reqwest::Error if retro::reqwest::is_transient(e)
            => exponential(2, 20ms).max_retries(2),
        progress = self.furthest,
        attempt = attempt,
    )]
    async fn fetch(&mut self, client: &Client, url: &str) -> reqwest::Result<()> {
        let mut request = client.get(url);
        if let Some(version) = &self.version {
            request = request
                .header(RANGE, format!("bytes={}-", self.bytes.len()))
                .header(IF_RANGE, version);
        }
        let mut response = request.send().await?.error_for_status()?;
        // A 200 is the whole file: it has changed, or the server ignores ranges.
        if response.status() != StatusCode::PARTIAL_CONTENT {
            self.bytes.clear();
            self.version = response.headers().get(ETAG).cloned();
        }
        println!(
            "attempt {}: {} from byte {}",
            attempt.number(),
            response.status(),
            self.bytes.len()
        );
        while let Some(chunk) = response.chunk().await? {
            self.bytes.extend(chunk);
            self.furthest = self.furthest.max(self.bytes.len());
        }
        Ok(())
    }
}

fn file(version: u8) -> Vec<u8> {
    (0..SIZE).map(|n| (n % 251) as u8 ^ version).collect()
}

/// Sends at most `most` bytes of what is asked for, then closes.
fn reply(head: &str, version: u8, most: usize) -> Reply {
    let tag = format!("\"v{version}\"");
    let range = header(head, "range").filter(|_| header(head, "if-range") == Some(&tag));
    let from =
        range.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    let status = match from {
        Some(from) => format!("206 X\r\nContent-Range: bytes {from}-{}/{SIZE}", SIZE - 1),
        None => "200 X".to_owned(),
    };
    let rest = &file(version)[from.unwrap_or(0)..];
    let head =
        format!("HTTP/1.1 {status}\r\nETag: {tag}\r\nContent-Length: {}\r\n\r\n", rest.len());
    Reply::Send([head.as_bytes(), &rest[..most.min(rest.len())]].concat())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = retro_examples::client();

    println!("The server cuts every reply after 15 kB, and replaces the file after the first.");
    let cutting = |head: &str, earlier| reply(head, if earlier == 0 { 1 } else { 2 }, 15_000);
    let (server, mut download) = (Server::start_with_head(cutting).await?, Download::default());
    download.fetch(&client, &server.url).await?;
    ensure!(download.bytes == file(2), "the download differs from the file");
    println!("Got all {SIZE} bytes in {} requests.\n", server.requests());

    println!("This server sends nothing more after its first reply.");
    let stalling = |head: &str, earlier| reply(head, 1, if earlier == 0 { 15_000 } else { 0 });
    let (server, mut download) = (Server::start_with_head(stalling).await?, Download::default());
    ensure!(download.fetch(&client, &server.url).await.is_err(), "a stalled download finished");
    println!("Gave up at byte {} after {} requests.", download.bytes.len(), server.requests());
    Ok(())
}
