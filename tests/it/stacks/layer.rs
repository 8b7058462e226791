//! `RetryLayer`. `drivers` compares it with every other driver.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use retro::tower::RetryLayer;
use retro::{Caller, constant};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn};

use super::Server;

fn put(url: &str, body: &'static str) -> Request<Full<Bytes>> {
    Request::put(url).header("x-trace", "7").body(Full::from(body)).unwrap()
}

fn on_transient_status<B: 'static>() -> Caller<BoxError, Response<B>> {
    let soon = constant(millis(1)).max_retries(3);
    Caller::new().on_ok(move |response: &Response<B>| {
        retro::http::is_transient(response.status()).then(|| soon.clone())
    })
}

/// tower's `Buffer` and `ConcurrencyLimit` panic if they are called before they are ready.
#[tokio::test]
async fn a_hyper_client_behind_a_buffer_and_a_limit_gets_each_request_whole() {
    let server = Server::start().await;
    for caller in [on_transient_status(), on_transient_status().timeout(secs(60), || "slow".into())]
    {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let service = ServiceBuilder::new()
            .layer(RetryLayer::new(caller))
            .buffer(1)
            .concurrency_limit(1)
            .service(client);
        let send = |path| service.clone().oneshot(put(&server.at(path), "whole"));
        let (one, other, spent) =
            tokio::try_join!(send("503-502-200"), send("500-201"), send("504")).unwrap();
        assert_eq!([one.status(), other.status(), spent.status()], [200, 201, 504]);
        let requests = server.take();
        assert_eq!(requests.len(), 3 + 2 + 4);
        assert!(
            requests.iter().all(|(head, body)| head.headers["x-trace"] == "7" && body == "whole")
        );
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_copied_is_sent_once_and_never_hedged() {
    let server = Server::start().await;
    let copy = |request: &Request<Full<Bytes>>| {
        request.headers().contains_key("again").then(|| request.clone())
    };
    let plain = RetryLayer::new(on_transient_status()).clone_with(copy);
    for layer in [plain.clone(), plain.hedge(Duration::ZERO)] {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let service = ServiceBuilder::new().layer(layer).map_err(BoxError::from).service(client);
        assert_eq!(
            service.oneshot(put(&server.at("503-200"), "once")).await.unwrap().status(),
            503
        );
        assert_eq!(server.take().into_iter().map(|(_, body)| body).collect::<Vec<_>>(), ["once"]);
    }
}

#[tokio::test]
async fn a_hedge_overtakes_a_request_that_hangs() {
    let server = Server::start().await;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let service = ServiceBuilder::new()
        .layer(RetryLayer::new(Caller::new()).hedge(millis(10)))
        .concurrency_limit(2)
        .service(client);
    assert_eq!(service.oneshot(put(&server.at("hang-200"), "")).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_and_its_permit_are_gone_before_the_wait() {
    let connection = Arc::new(());
    let lent = Arc::downgrade(&connection);
    let answer = service_fn(move |()| std::future::ready(Ok::<_, DbError>(lent.upgrade())));
    let limited = ServiceBuilder::new().concurrency_limit(1).service(answer);
    let caller = Caller::new().on_ok(|_: &Option<Arc<()>>| Some(constant(secs(2)).max_retries(2)));
    let service = ServiceBuilder::new().layer(RetryLayer::new(caller)).service(limited.clone());
    let call = tokio::spawn(service.oneshot(()));
    tokio::time::sleep(secs(1)).await;
    for _ in 0..2 {
        assert_eq!(Arc::strong_count(&connection), 1);
        assert!(tokio::time::timeout(millis(1), limited.clone().ready_oneshot()).await.is_ok());
        tokio::time::sleep(secs(2)).await;
    }
    assert!(call.await.unwrap().unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_error_from_poll_ready_meets_the_rules() {
    #[derive(Clone)]
    struct Unready(Arc<Script>);
    impl Service<()> for Unready {
        type Response = ();
        type Error = DbError;
        type Future = std::future::Ready<Result<(), DbError>>;

        fn poll_ready(
            &mut self,
            _: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Result<(), DbError>> {
            self.0.attempt().map(drop).into()
        }

        fn call(&mut self, (): ()) -> Self::Future {
            std::future::ready(Err(BadConn))
        }
    }
    let script = Arc::new(Script::failing([BadConn, Corrupt]));
    let layer = RetryLayer::new(Caller::new().on_error(BadConn, constant(secs(1))));
    let mut service = ServiceBuilder::new().layer(layer).service(Unready(Arc::clone(&script)));
    assert_eq!((service.call(()).await, script.attempts()), (Err(Corrupt), 2));
}

/// Each `ready` reserves a place in the buffer, which only a request that is really sent gives back.
#[tokio::test(start_paused = true)]
async fn it_calls_the_service_inside_call_whatever_its_options() {
    let limited = RetryLayer::new(Caller::<BoxError>::new().timeout(secs(1), || "slow".into()));
    for layer in [limited, RetryLayer::new(Caller::new()).hedge(secs(1))] {
        let echo = service_fn(async |number: u8| Ok::<_, BoxError>(number));
        let mut service = ServiceBuilder::new().layer(layer).buffer(4).service(echo);
        let mut responses = Vec::new();
        for number in 0..10 {
            let ready = tokio::time::timeout(secs(60), service.ready()).await.expect("it hangs");
            responses.push(ready.unwrap().call(number));
        }
        for (number, response) in (0..).zip(responses) {
            assert_eq!(response.await.unwrap(), number);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_its_breaker_refuses_gives_back_the_room_that_was_reserved() {
    let open = retro::Breaker::new(1, 1, secs(60));
    open.force_open();
    let limited =
        ServiceBuilder::new().concurrency_limit(1).service_fn(async |()| Ok::<_, DbError>(()));
    let layer = RetryLayer::new(Caller::new().breaker(open, DbError::from));
    let mut service = ServiceBuilder::new().layer(layer).service(limited.clone());
    assert_eq!(service.ready().await.unwrap().call(()).await, Err(Down));
    assert!(tokio::time::timeout(secs(60), limited.ready_oneshot()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_is_shed_costs_no_call_its_answer() {
    let slow = service_fn(async |number: u32| {
        tokio::time::sleep(secs(1)).await;
        Ok::<_, BoxError>(number)
    });
    let service = ServiceBuilder::new()
        .layer(RetryLayer::new(Caller::<BoxError>::new()).hedge(millis(50)))
        .load_shed()
        .concurrency_limit(64)
        .service(slow);
    let calls = (0..64).map(|number| service.clone().oneshot(number));
    assert_eq!(futures_util::future::try_join_all(calls).await.unwrap(), Vec::from_iter(0..64));
}
