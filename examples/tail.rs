//! The hedging experiment of "The Tail at Scale" (Dean and Barroso, 2013): a read fans out to 100
//! servers, and is as slow as the slowest. The servers are simulated, and time is paused.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use retro::retro;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const SERVERS: u32 = 100;
const READS: usize = 3_000;

struct Cluster {
    hedge: Option<Duration>,
    requests: AtomicU32,
    rng: Mutex<Xoshiro256PlusPlus>,
}

impl Cluster {
    /// The paper gives no distribution. In this one, two requests in 100 meet a busy server, and
    /// one in 5,000 a stalled one. A replica's latency is independent of the first server's.
    fn latency(&self) -> Duration {
        let mut rng = self.rng.lock().unwrap();
        let milliseconds = match rng.random_range(0..5_000) {
            0 => 200..2_000,
            1..100 => 11..80,
            _ => 1..10,
        };
        Duration::from_millis(rng.random_range(milliseconds))
    }

    #[retro(hedge = self.hedge)]
    async fn ask_one_server(self: Arc<Self>) -> Result<(), Infallible> {
        self.requests.fetch_add(1, Relaxed);
        sleep(self.latency()).await;
        Ok(())
    }

    async fn read(self: &Arc<Self>) -> Duration {
        let start = Instant::now();
        let asked: JoinSet<_> = (0..SERVERS).map(|_| Arc::clone(self).ask_one_server()).collect();
        asked.join_all().await;
        start.elapsed()
    }
}

async fn simulate(title: &str, hedge: Option<Duration>) {
    let rng = Mutex::new(Xoshiro256PlusPlus::seed_from_u64(1));
    let cluster = Arc::new(Cluster { hedge, requests: AtomicU32::new(0), rng });
    let mut times = Vec::new();
    for _ in 0..READS {
        times.push(cluster.read().await);
    }
    times.sort();
    let [median, high, highest] = [500, 990, 999]
        .map(|thousandths| times[READS * thousandths / 1_000].as_millis().to_string());
    let needed = f64::from(SERVERS) * READS as f64;
    let extra = 100.0 * (f64::from(cluster.requests.load(Relaxed)) / needed - 1.0);
    print_row([title, &median, &high, &highest, &format!("{extra:.1}%")]);
}

fn print_row([title, median, high, highest, extra]: [&str; 5]) {
    println!("{title:<32}{median:>6}{high:>7}{highest:>8}{extra:>16}");
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    println!("{READS} reads, each from {SERVERS} servers. These latencies are simulated, from a");
    println!("distribution chosen to resemble the paper's result. The paper measured BigTable.\n");
    print_row(["Milliseconds for a read", "50th", "99th", "99.9th", "extra requests"]);
    simulate("Simulated, with no hedge", None).await;
    simulate("Simulated, hedged after 10 ms", Some(Duration::from_millis(10))).await;
    print_row(["The paper, with no hedge", "", "", "1800", ""]);
    print_row(["The paper, hedged after 10 ms", "", "", "74", "2%"]);
}
