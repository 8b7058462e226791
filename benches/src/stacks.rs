//! A success through the tower layer and through the reqwest middleware. Nothing touches a socket.

use std::hint::black_box;
use std::task::{Context, Waker};
use std::time::Duration;

use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use retro::reqwest::RetryMiddleware;
use retro::tower::RetryLayer;
use tower::{Layer, Service, service_fn};

use crate::measure::{Case, Group};
use crate::work::*;

/// The policy of the other benchmarks, as tower has its users write it.
#[derive(Clone)]
struct TowerPolicy {
    retries: u32,
}

impl tower::retry::Policy<u64, u64, Fault> for TowerPolicy {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, _: &mut u64, result: &mut Outcome) -> Option<Self::Future> {
        result
            .as_ref()
            .is_err_and(is_busy)
            .then(|| next_wait(&mut self.retries))?
            .map(tokio::time::sleep)
    }

    fn clone_request(&mut self, request: &u64) -> Option<u64> {
        Some(*request)
    }
}

fn bare() -> impl Service<u64, Response = u64, Error = Fault, Future: Send> + Clone + Send {
    service_fn(fetch::<Fault>)
}

fn call_service(mut service: impl Service<u64>, times: u64) {
    for id in 0..times {
        assert!(service.poll_ready(&mut Context::from_waker(Waker::noop())).is_ready());
        black_box(complete(black_box(&mut service).call(black_box(id))).ok());
    }
}

/// Stands in for the network.
struct Answer;

#[async_trait::async_trait]
impl Middleware for Answer {
    async fn handle(
        &self,
        request: Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        black_box(request);
        Ok(http::Response::new("").into())
    }
}

fn send(add: fn(ClientBuilder) -> ClientBuilder, times: u64) {
    let client = add(ClientBuilder::new(reqwest::Client::new())).with(Answer).build();
    let request = client.get("http://127.0.0.1/prices").header("accept", "*/*").build().unwrap();
    for _ in 0..times {
        black_box(complete(client.execute(request.try_clone().unwrap())).ok());
    }
}

pub fn groups() -> Vec<Group> {
    let case = |name, repeats, run| Case { name, run, repeats, future_size: None };
    let layers = vec![
        case("bare", 1_200_000, |times| call_service(bare(), times)),
        case("RetryLayer", 1_200_000, |times| {
            let strategy = retro::exponential(2, Duration::from_millis(10)).max_retries(3);
            call_service(
                RetryLayer::new(retro::Caller::new().on(is_busy, strategy)).layer(bare()),
                times,
            );
        }),
        case("tower::retry", 1_200_000, |times| {
            call_service(tower::retry::Retry::new(TowerPolicy { retries: 0 }, bare()), times);
        }),
    ];
    let middleware = vec![
        case("bare", 50_000, |times| send(|builder| builder, times)),
        case("RetryMiddleware", 50_000, |times| {
            send(|it| it.with(RetryMiddleware::default()), times)
        }),
        case("reqwest-retry", 50_000, |times| {
            send(
                |it| {
                    it.with(RetryTransientMiddleware::new_with_policy(
                        ExponentialBackoff::builder().build_with_max_retries(3),
                    ))
                },
                times,
            );
        }),
    ];
    vec![
        Group { name: "a tower layer".into(), cases: layers },
        Group { name: "a reqwest middleware".into(), cases: middleware },
    ]
}
