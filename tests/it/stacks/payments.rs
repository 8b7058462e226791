//! `RetryMiddleware` against a payment API that keeps idempotency keys, and has faults.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use http::request::Parts;
use http::{Method, StatusCode, Version};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use retro::reqwest::RetryMiddleware;
use retro::{Breaker, constant};
use retro_tests::free_port;
use retro_tests::script::millis;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::middleware::{client, send};

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    /// Before the payment is made.
    Refuse(u16),
    DropBefore,
    /// While it is being made.
    Slow(Duration),
    /// After it has been made.
    DropAfter,
    GatewayErrorAfter,
    RedirectToDeadPort,
}

#[derive(Default)]
struct Payment {
    /// One for each request, in turn.
    faults: Vec<Fault>,
    requests: usize,
    is_in_flight: bool,
    times_applied: u32,
}

/// Payments by path.
type Ledger = Arc<Mutex<HashMap<String, Payment>>>;

struct Bank {
    url: String,
    ledger: Ledger,
    _task: JoinSet<std::io::Result<()>>,
}

impl Bank {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, ledger) =
            (format!("http://{}", listener.local_addr().unwrap()), Ledger::default());
        let (shared, dead_port) = (Arc::clone(&ledger), free_port());
        let handle = async move |head: Parts| serve(shared, head, dead_port).await;
        let mut task = JoinSet::new();
        task.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Self { url, ledger, _task: task }
    }

    /// Gives the payment's URL.
    fn expect(&self, faults: Vec<Fault>) -> String {
        let mut ledger = self.ledger.lock().unwrap();
        let path = format!("/{}", ledger.len());
        ledger.insert(path.clone(), Payment { faults, ..Payment::default() });
        format!("{}{path}", self.url)
    }

    fn times_applied(&self, url: &str) -> u32 {
        self.ledger.lock().unwrap()[&url[self.url.len()..]].times_applied
    }
}

async fn serve(ledger: Ledger, head: Parts, dead_port: u16) -> Response {
    let path = head.uri.path().to_owned();
    let fault = {
        let mut ledger = ledger.lock().unwrap();
        let payment = ledger.get_mut(&path).unwrap();
        let fault = payment.faults.get(payment.requests).copied().unwrap_or(Fault::None);
        payment.requests += 1;
        let is_keyed = head.headers.contains_key("idempotency-key");
        let is_taken = payment.is_in_flight || payment.times_applied > 0;
        match fault {
            Fault::Refuse(status) => return StatusCode::from_u16(status).unwrap().into_response(),
            Fault::DropBefore => {
                drop(ledger);
                return dropped();
            }
            _ if head.method == Method::DELETE && is_taken => {
                return StatusCode::NOT_FOUND.into_response();
            }
            _ if is_keyed && payment.is_in_flight => return StatusCode::CONFLICT.into_response(),
            _ if is_keyed && is_taken => return StatusCode::CREATED.into_response(),
            _ => payment.is_in_flight = true,
        }
        fault
    };
    // It goes on when the client hangs up.
    let apply = tokio::spawn(async move {
        if let Fault::Slow(time) = fault {
            tokio::time::sleep(time).await;
        }
        let mut ledger = ledger.lock().unwrap();
        let payment = ledger.get_mut(&path).unwrap();
        payment.is_in_flight = false;
        payment.times_applied += 1;
    });
    apply.await.unwrap();
    match fault {
        Fault::DropAfter => dropped(),
        Fault::GatewayErrorAfter => StatusCode::BAD_GATEWAY.into_response(),
        Fault::RedirectToDeadPort => {
            let location = format!("http://127.0.0.1:{dead_port}");
            (StatusCode::SEE_OTHER, [("location", location)]).into_response()
        }
        _ if head.method == Method::DELETE => StatusCode::NO_CONTENT.into_response(),
        _ => StatusCode::CREATED.into_response(),
    }
}

/// Unwinding ends hyper's task, which closes the connection or resets the stream. It prints nothing.
fn dropped() -> Response<Body> {
    std::panic::resume_unwind(Box::new(()))
}

const RETRIES: u32 = 30;

fn patient() -> RetryMiddleware {
    RetryMiddleware::default().backoff(constant(millis(20)).max_retries(RETRIES))
}

#[tokio::test]
async fn a_slow_write_gets_its_own_answer_under_a_hedge_or_a_timeout() {
    let (bank, slow) = (Bank::start().await, vec![Fault::Slow(millis(150))]);
    for version in [Version::HTTP_11, Version::HTTP_2] {
        for middleware in [patient().hedge(millis(5)), patient().timeout(millis(50))] {
            let (client, url) = (client(version, middleware), bank.expect(slow.clone()));
            let response = client.post(&url).header("idempotency-key", "k").send().await.unwrap();
            assert_eq!((response.status().as_u16(), bank.times_applied(&url)), (201, 1));
        }
        let client = client(version, patient().hedge(millis(5)));
        assert_eq!(client.delete(bank.expect(slow.clone())).send().await.unwrap().status(), 204);
    }
}

#[tokio::test]
async fn under_random_faults_no_payment_is_made_twice_or_misreported() {
    use Fault::*;
    let faults = [
        None,
        Refuse(429),
        Refuse(503),
        Refuse(522),
        DropBefore,
        Slow(millis(120)),
        DropAfter,
        GatewayErrorAfter,
        RedirectToDeadPort,
    ];
    let (bank, mut random) = (&Bank::start().await, StdRng::seed_from_u64(25));
    let mut confirmed = 0;
    for options in 0..16 {
        let has = |bit: u8| options & (1 << bit) != 0;
        let mut middleware = patient();
        if has(0) {
            middleware = middleware.hedge(millis(5));
        }
        if has(1) {
            middleware = middleware.timeout(millis(60));
        }
        if has(2) {
            middleware = middleware.breaker_per_origin(Breaker::new(14, 20, millis(5)), 4);
        }
        let client = &client(if has(3) { Version::HTTP_2 } else { Version::HTTP_11 }, middleware);
        let payments = (0..24).map(|number| {
            let script = [(); 3].map(|()| *faults.choose(&mut random).unwrap());
            let (url, is_keyed) = (bank.expect(script.to_vec()), number % 3 > 0);
            async move {
                let request = client.post(&url);
                let request =
                    if is_keyed { request.header("idempotency-key", &url) } else { request };
                let (result, attempts) = send(client, request).await;
                let applied = bank.times_applied(&url);
                assert!(applied <= 1 && (is_keyed || attempts <= 1), "{script:?}");
                let is_due = is_keyed && applied == 1 && attempts <= RETRIES;
                let status = result.ok().filter(|_| is_due).map(|response| response.status());
                assert!(status.is_none_or(|status| status == 201), "{status:?} after {script:?}");
                usize::from(status.is_some())
            }
        });
        confirmed += join_all(payments).await.into_iter().sum::<usize>();
    }
    assert!(confirmed > 128, "{confirmed}");
    assert!(bank.ledger.lock().unwrap().values().all(|payment| payment.times_applied <= 1));
}
