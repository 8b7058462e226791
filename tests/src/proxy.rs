//! A TCP proxy on loopback whose open connections can go silent, as behind a firewall that has
//! forgotten them: nothing arrives, and nothing is closed.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Closes everything when it is dropped.
pub struct Proxy {
    pub port: u16,
    silence: watch::Sender<()>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (silence, mut task) = (watch::Sender::new(()), JoinSet::new());
        let signal = silence.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, server_port, signal.subscribe()));
            }
        });
        Self { port, silence, _task: task }
    }

    /// New connections still work.
    pub fn silence(&self) {
        self.silence.send_replace(());
    }
}

async fn relay(
    mut client: TcpStream,
    port: u16,
    mut silence: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::select! {
        biased;
        _ = silence.changed() => std::future::pending().await,
        copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied.map(drop),
    }
}
