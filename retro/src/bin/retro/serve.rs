//! `retro web`: the queue's pages, served until the process ends.

use std::env::{self, VarError};
use std::error::Error;
use std::io::{self, Write};

use retro::queue::{Queue, web};
use tokio::net::TcpListener;

use crate::arguments::Web;

const TOKEN: &str = "RETRO_WEB_TOKEN";

pub async fn serve(queue: &Queue, options: &Web) -> Box<dyn Error> {
    let Web { listen, read_only, host } = options;
    let token = match env::var(TOKEN) {
        Err(VarError::NotUnicode(_)) => return format!("{TOKEN} is not UTF-8").into(),
        token => token.ok(),
    };
    let pages = if *read_only { web::read_only_router(queue) } else { web::router(queue) };
    let names: Vec<&str> = host.iter().map(String::as_str).collect();
    let pages = match web::standalone(pages, listen.ip(), token.as_deref(), &names) {
        Ok(pages) => pages,
        Err(error) => return format!("{error}; set {TOKEN} to a long secret").into(),
    };
    let served = async {
        let listener = TcpListener::bind(listen).await?;
        // Nobody may be reading, which is no reason to stop.
        let _ = writeln!(io::stdout(), "listening on http://{}", listener.local_addr()?);
        axum::serve(listener, pages).await
    };
    let error = served.await.err().unwrap_or(io::ErrorKind::UnexpectedEof.into());
    format!("cannot listen on {listen}: {error}").into()
}
