//! `retro web`: the queue's pages, served until a signal ends the process.

use std::env::{self, VarError};
use std::error::Error;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr};

use retro::queue::{Queue, web};
use tokio::net::TcpListener;

use crate::arguments::Web;

const TOKEN: &str = "RETRO_WEB_TOKEN";

pub async fn serve(queue: &Queue, options: &Web) -> Result<(), Box<dyn Error>> {
    let Web { listen, read_only, host } = options;
    let (token, is_made_here) = match env::var(TOKEN) {
        Ok(token) => (token, false),
        Err(VarError::NotUnicode(_)) => return Err(format!("{TOKEN} is not UTF-8").into()),
        Err(VarError::NotPresent) => match random_token() {
            Ok(token) => (token, true),
            Err(error) => return Err(format!("cannot make a token: {error}; set {TOKEN}").into()),
        },
    };
    let pages = if *read_only { web::read_only_router(queue) } else { web::router(queue) };
    let names: Vec<&str> = host.iter().map(String::as_str).collect();
    let pages = match web::standalone(pages, listen.ip(), Some(&token), &names) {
        Ok(pages) => pages,
        Err(error) => return Err(format!("{error}; set {TOKEN} to a long secret").into()),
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
        tokio::select! {
            served = axum::serve(listener, pages) => served,
            signalled = signal() => signalled,
        }
    };
    served.await.map_err(|error| format!("cannot listen on {listen}: {error}").into())
}

/// A container's first process is sent only the signals that it handles.
async fn signal() -> io::Result<()> {
    #[cfg(unix)]
    {
        let mut terminate =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            interrupted = tokio::signal::ctrl_c() => interrupted,
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}

fn random_token() -> Result<String, getrandom::Error> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}
