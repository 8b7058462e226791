//! `retro web`: the queue's pages, served until the process ends.

use std::env::{self, VarError};
use std::error::Error;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr};

use retro::queue::{Queue, web};
use tokio::net::TcpListener;

use crate::arguments::Web;

const TOKEN: &str = "RETRO_WEB_TOKEN";

pub async fn serve(queue: &Queue, options: &Web) -> Box<dyn Error> {
    let Web { listen, read_only, host } = options;
    let (token, is_made_here) = match env::var(TOKEN) {
        Ok(token) => (token, false),
        Err(VarError::NotUnicode(_)) => return format!("{TOKEN} is not UTF-8").into(),
        Err(VarError::NotPresent) => match random_token() {
            Ok(token) => (token, true),
            Err(error) => return format!("cannot make a token: {error}; set {TOKEN}").into(),
        },
    };
    let pages = if *read_only { web::read_only_router(queue) } else { web::router(queue) };
    let names: Vec<&str> = host.iter().map(String::as_str).collect();
    let pages = match web::standalone(pages, listen.ip(), Some(&token), &names) {
        Ok(pages) => pages,
        Err(error) => return format!("{error}; set {TOKEN} to a long secret").into(),
    };
    let served = async {
        let listener = TcpListener::bind(listen).await?;
        let mut address = listener.local_addr()?;
        // Nobody may be reading, which is no reason to stop.
        let _ = writeln!(io::stdout(), "listening on http://{address}");
        if is_made_here {
            if address.ip().is_unspecified() {
                address.set_ip(if address.is_ipv4() {
                    Ipv4Addr::LOCALHOST.into()
                } else {
                    Ipv6Addr::LOCALHOST.into()
                });
            }
            let _ = writeln!(io::stdout(), "sign in at http://retro:{token}@{address}/sign-in");
        }
        axum::serve(listener, pages).await
    };
    let error = served.await.err().unwrap_or(io::ErrorKind::UnexpectedEof.into());
    format!("cannot listen on {listen}: {error}").into()
}

fn random_token() -> Result<String, getrandom::Error> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}
