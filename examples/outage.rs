//! Clients keep arriving at a service that goes down and recovers. Time is paused, so the run ends
//! at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use retro::{Breaker, Budget, retro};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

const CLIENTS_A_SECOND: u32 = 100;
const SECONDS: usize = 36;
const DOWN: std::ops::Range<usize> = 6..18;

/// A count for each second.
type Series = [u32; SECONDS];

struct Service {
    start: Instant,
    requests: Mutex<Series>,
    served: Mutex<Series>,
    budget: Budget,
    breaker: Breaker,
}

enum Failure {
    Unavailable,
    NotTried,
}

#[retro(on = Failure::Unavailable => exponential(2, 1s).cap(4s).full_jitter(), max_duration = 10s)]
impl Service {
    #[retro]
    async fn plain(self: Arc<Self>) -> Result<(), Failure> {
        self.request()
    }

    #[retro(budget = &self.budget)]
    async fn budgeted(self: Arc<Self>) -> Result<(), Failure> {
        self.request()
    }

    #[retro(breaker = &self.breaker => Failure::NotTried)]
    async fn guarded(self: Arc<Self>) -> Result<(), Failure> {
        self.request()
    }

    fn request(&self) -> Result<(), Failure> {
        let second = self.start.elapsed().as_secs() as usize;
        self.requests.lock().unwrap()[second] += 1;
        if DOWN.contains(&second) {
            return Err(Failure::Unavailable);
        }
        self.served.lock().unwrap()[second] += 1;
        Ok(())
    }
}

async fn simulate<F>(title: &str, call: fn(Arc<Service>) -> F)
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let service = Arc::new(Service {
        start: Instant::now(),
        requests: Mutex::new([0; SECONDS]),
        served: Mutex::new([0; SECONDS]),
        budget: Budget::new(100, 0.1),
        breaker: Breaker::new(5, 10, Duration::from_secs(1)),
    });
    let arrivals = CLIENTS_A_SECOND * SECONDS as u32;
    let mut clients = JoinSet::new();
    for client in 0..arrivals {
        sleep_until(service.start + Duration::from_secs(1) * client / CLIENTS_A_SECOND).await;
        clients.spawn(call(Arc::clone(&service)));
    }
    clients.join_all().await;

    let (requests, served) = (*service.requests.lock().unwrap(), *service.served.lock().unwrap());
    println!("{title}\n{:6}{:SECONDS$}  clients served a second", "", "requests a second");
    for floor in (0..7).rev().map(|row| row * 100) {
        println!(
            "{:>4} |{} |{}",
            floor + 100,
            row(&requests, floor),
            row(&served, floor).trim_end()
        );
    }
    let axis = format!(
        "{:-<SECONDS$}",
        "-".repeat(DOWN.start) + &format!("{:=^1$}", " down ", DOWN.len())
    );
    println!("{:5}+{axis} +{axis}", "");
    println!(
        "{} requests while it was down, at most {} a second, and {} of {arrivals} clients served\n",
        requests[DOWN].iter().sum::<u32>(),
        requests.iter().max().unwrap_or(&0),
        served.iter().sum::<u32>(),
    );
}

fn row(series: &Series, floor: u32) -> String {
    let bar = |&count: &u32| match count.saturating_sub(floor) {
        0 => ' ',
        1..=50 => '.',
        _ => '#',
    };
    series.iter().map(bar).collect()
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    simulate("Plain retries serve the most, and multiply the load", Service::plain).await;
    simulate("A budget holds the load at first attempts", Service::budgeted).await;
    simulate("A breaker lets only probes through", Service::guarded).await;
}
