//! A service with a policy from a file, a breaker, a scope for each request, and metrics. This file
//! starts it beside a flaky dependency, drives it, and prints what Prometheus would scrape.
//!
//! Given the path of a policy, it only checks that, and prints it.

mod policy;
mod server;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use reqwest::Method;
use retro_examples::{Reply, Server};
use tokio::net::TcpListener;

use crate::policy::Policy;

const POLICY: &str = include_str!("policy.toml");

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if let Some(path) = std::env::args_os().nth(1) {
        let Policy { busy, unreachable } = Policy::load(path.as_ref())?;
        println!("busy = {busy}\nunreachable = {unreachable}");
        return Ok(());
    }

    let failures = Arc::new(AtomicU32::new(0));
    let left = Arc::clone(&failures);
    let pricing = Server::start(move |_, _| {
        match left.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)) {
            Ok(_) => Reply::status(503, ""),
            Err(_) => Reply::status(200, "4.20"),
        }
    })
    .await?;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("policy.toml");
    std::fs::write(&path, POLICY)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, server::router(pricing.url.clone(), path.clone())?).into_future(),
    );

    let client = retro_examples::client();
    let ask = async |story: &str, method, route: &str, expected: u16| {
        let response = client.request(method, format!("{url}{route}")).send().await?;
        let status = response.status();
        println!(
            "{story}\n  {status}: {}",
            response.text().await?.trim_end().replace('\n', "\n  ")
        );
        anyhow::ensure!(status == expected, "expected {expected}");
        Ok(())
    };

    failures.store(2, Relaxed);
    ask("Pricing is busy twice.", Method::GET, "/price", 200).await?;

    std::fs::write(&path, POLICY.replace("max_retries(3)", "max_retires(0)"))?;
    ask("The file gets a typo.", Method::POST, "/reload", 422).await?;
    failures.store(1, Relaxed);
    ask("The old policy still retries.", Method::GET, "/price", 200).await?;

    std::fs::write(&path, POLICY.replace("max_retries(3)", "max_retries(20)"))?;
    ask("The file is mended.", Method::POST, "/reload", 200).await?;
    failures.store(u32::MAX, Relaxed);
    let before = pricing.requests();
    ask("Pricing goes down, and the scope allows 4 of the 20 retries.", Method::GET, "/price", 502)
        .await?;
    anyhow::ensure!(pricing.requests() - before == 5, "expected 5 requests");
    ask("One more failure opens the breaker.", Method::GET, "/price", 502).await?;
    ask("Pricing is now left alone.", Method::GET, "/price", 503).await?;

    let scraped = client.get(format!("{url}/metrics")).send().await?.text().await?;
    let is_shown = |line: &&str| line.starts_with("retro_") && !line.contains("quantile");
    let mut lines: Vec<&str> = scraped.lines().filter(is_shown).collect();
    lines.sort_unstable();
    println!("\n{}", lines.join("\n"));
    Ok(())
}
