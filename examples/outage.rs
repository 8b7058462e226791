//! A thousand clients call a service that goes down and recovers. Time is paused, so the
//! run ends at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use retro::{Budget, retro};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

const CLIENTS: u64 = 1000;
const SECONDS: usize = 40;
const DOWN: std::ops::Range<usize> = 0..12;

struct Service {
    start: Instant,
    requests: Mutex<[u32; SECONDS]>,
    budget: Budget,
}

struct Unavailable;

impl Service {
    fn request(&self) -> Result<(), Unavailable> {
        let second = self.start.elapsed().as_secs() as usize;
        if let Some(count) = self.requests.lock().unwrap().get_mut(second) {
            *count += 1;
        }
        if DOWN.contains(&second) { Err(Unavailable) } else { Ok(()) }
    }

    #[retro(on = Unavailable => exponential(2, 2s).cap(16s), max_duration = 40s)]
    async fn in_step(self: Arc<Self>) -> Result<(), Unavailable> {
        self.request()
    }

    #[retro(on = Unavailable => exponential(2, 2s).cap(16s).full_jitter(), max_duration = 40s)]
    async fn jittered(self: Arc<Self>) -> Result<(), Unavailable> {
        self.request()
    }

    #[retro(
        on = Unavailable => exponential(2, 2s).cap(16s).full_jitter(),
        max_duration = 40s,
        budget = &self.budget,
    )]
    async fn budgeted(self: Arc<Self>) -> Result<(), Unavailable> {
        self.request()
    }
}

async fn simulate<F>(title: &str, call: fn(Arc<Service>) -> F)
where
    F: Future<Output = Result<(), Unavailable>> + Send + 'static,
{
    let start = Instant::now();
    let requests = Mutex::new([0; SECONDS]);
    let service = Arc::new(Service { start, requests, budget: Budget::new(100, 0.1) });
    let mut clients = JoinSet::new();
    for client in 0..CLIENTS {
        let call = call(Arc::clone(&service));
        clients.spawn(async move {
            sleep_until(start + Duration::from_millis(client)).await;
            call.await
        });
    }
    let served = clients.join_all().await.iter().filter(|result| result.is_ok()).count();
    let requests = *service.requests.lock().unwrap();

    println!("{title}");
    for level in (0..7).rev().map(|row| row * 200) {
        let bar = |&count: &u32| match count.saturating_sub(level) {
            0 => ' ',
            1..=100 => '.',
            _ => '#',
        };
        println!("{:>6} |{}", level + 200, requests.iter().map(bar).collect::<String>().trim_end());
    }
    println!("{:>6} +{:-<SECONDS$} {SECONDS}s", "req/s", format!("{:=^1$}", " down ", DOWN.len()));
    println!(
        "{} requests, at most {}/s after the recovery, {served} of {CLIENTS} clients served\n",
        requests.iter().sum::<u32>(),
        requests[DOWN.end..].iter().max().unwrap_or(&0),
    );
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    simulate("No jitter: everyone returns at once", Service::in_step).await;
    simulate("Full jitter: the retries spread out", Service::jittered).await;
    simulate("A budget: clients fail fast and spare the service", Service::budgeted).await;
}
