//! `RetryMiddleware`, over HTTP/1.1 and HTTP/2.

use std::time::{Duration, Instant};

use http::{Extensions, Method, Version};
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware, Next};
use retro::reqwest::RetryMiddleware;
use retro::{Breaker, BreakerOpen, Budget, TimedOut, constant, retro};
use retro_tests::free_port;
use retro_tests::script::{millis, secs};

use super::Server;

/// Counts attempts in the request's extensions.
struct Counter;

#[async_trait::async_trait]
impl Middleware for Counter {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        *extensions.get_or_insert_default::<u32>() += 1;
        next.run(request, extensions).await
    }
}

pub fn client(version: Version, middleware: RetryMiddleware) -> ClientWithMiddleware {
    let builder = reqwest::Client::builder().no_proxy();
    let builder =
        if version == Version::HTTP_2 { builder.http2_prior_knowledge() } else { builder };
    ClientBuilder::new(builder.build().unwrap()).with(middleware).with(Counter).build()
}

fn quick() -> RetryMiddleware {
    RetryMiddleware::default().backoff(constant(millis(1)).max_retries(3))
}

/// The result, and the number of attempts.
pub async fn send(
    client: &ClientWithMiddleware,
    request: reqwest_middleware::RequestBuilder,
) -> (Result<Response, Error>, u32) {
    let mut extensions = Extensions::new();
    let result = client.execute_with_extensions(request.build().unwrap(), &mut extensions).await;
    (result, extensions.remove().unwrap_or_default())
}

#[tokio::test]
async fn only_what_is_safe_to_repeat_is_repeated_and_whole() {
    let server = Server::start().await;
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let client = client(version, quick());
        let stream =
            || reqwest::Body::wrap(http_body_util::Full::new(axum::body::Bytes::from("whole")));
        let cases = [
            (Method::PUT, "x-other", "whole".into(), "503-500-200", 200, 3),
            (Method::DELETE, "x-other", "whole".into(), "502", 502, 4),
            (Method::PUT, "x-other", "whole".into(), "522-529-200", 200, 3),
            (Method::POST, "Idempotency-Key", "whole".into(), "409-200", 409, 1),
            (Method::PUT, "x-other", "whole".into(), "503-409-200", 409, 2),
            (Method::PUT, "x-other", "whole".into(), "404-200", 404, 1),
            (Method::POST, "x-other", "whole".into(), "503-200", 503, 1),
            (Method::PATCH, "x-other", "whole".into(), "503-200", 503, 1),
            (Method::POST, "Idempotency-Key", "whole".into(), "503-200", 200, 2),
            (Method::PUT, "x-other", stream(), "503-200", 503, 1),
        ];
        for (method, header, body, path, status, attempts) in cases {
            let response = client
                .request(method, server.at(path))
                .header(header, "7")
                .body(body)
                .send()
                .await
                .unwrap();
            assert_eq!(response.text().await.unwrap(), format!("body of {status}"));
            let requests = server.take();
            assert_eq!(requests.len(), attempts, "{path}");
            for (head, body) in requests {
                assert!(head.version == version && head.headers[header] == "7" && body == "whole");
            }
        }
    }
}

#[tokio::test]
async fn by_default_it_makes_three_retries_and_obeys_retry_after() {
    let server = Server::start().await;
    let (client, start) = (client(Version::HTTP_11, RetryMiddleware::default()), Instant::now());
    let (response, attempts) = send(&client, client.get(server.at("wait:0.05"))).await;
    assert_eq!((response.unwrap().status().as_u16(), attempts), (429, 4));
    assert!(start.elapsed() >= millis(150));
    assert_eq!(send(&client, client.get(server.at("wait:61"))).await.1, 1);
}

#[tokio::test]
async fn a_post_that_was_applied_and_redirected_is_never_sent_again() {
    let server = Server::start().await;
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let (client, url) =
            (client(version, quick()), server.at(&format!("moved:{}", free_port())));
        let error = client.post(&url).send().await.unwrap_err();
        assert!(matches!(&error, Error::Reqwest(error) if error.is_connect()), "{error:?}");
        assert_eq!(server.take().len(), 1);
        assert!(client.get(&url).send().await.unwrap_err().is_connect());
        assert_eq!(server.take().len(), 4);
    }
}

#[tokio::test]
async fn errors_and_statuses_share_one_count() {
    let server = Server::start().await;
    let client = client(Version::HTTP_11, quick());
    let path = format!("503-moved:{}-503-503-200", free_port());
    assert_eq!(send(&client, client.get(server.at(&path))).await.1, 4);
}

#[tokio::test]
async fn a_time_limit_a_budget_and_a_hedge_apply() {
    let server = Server::start().await;
    for (middleware, attempts) in
        [(quick().max_duration(Duration::ZERO), 1), (quick().budget(Budget::new(1, 0.0)), 2)]
    {
        let client = client(Version::HTTP_11, middleware);
        assert_eq!(send(&client, client.get(server.at("503"))).await.1, attempts);
    }
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let (server, client) =
            (Server::start().await, client(version, quick().hedge(Duration::ZERO)));
        assert_eq!(client.get(server.at("hang-200")).send().await.unwrap().status(), 200);
        assert_eq!(client.post(server.at("201")).send().await.unwrap().status(), 201);
        assert_eq!(server.take().len(), 3);
    }
}

#[tokio::test]
async fn each_origin_has_its_own_breaker_which_a_429_spares() {
    let (down, limited) = (Server::start().await, Server::start().await);
    let client =
        client(Version::HTTP_11, quick().breaker_per_origin(Breaker::new(2, 2, secs(3_600)), 10));
    for _ in 0..2 {
        assert_eq!(client.post(down.at("503")).send().await.unwrap().status(), 503);
        assert_eq!(send(&client, client.get(limited.at("429"))).await.1, 4);
    }
    let error = client.get(down.at("200")).send().await.unwrap_err();
    assert!(matches!(&error, Error::Middleware(error) if error.is::<BreakerOpen>()), "{error:?}");
    assert_eq!(down.take().len(), 2);
}

#[tokio::test]
async fn rules_see_through_its_error() {
    #[retro(
        on = e: reqwest::Error if e.is_connect() => constant(1ms).max_retries(1),
        on = std::io::ErrorKind::Other => constant(1ms).max_retries(1),
    )]
    async fn fetch(attempts: &mut u32) -> anyhow::Result<Response> {
        *attempts += 1;
        if *attempts == 1 {
            Err(Error::middleware(std::io::Error::other("in a middleware")))?;
        }
        let client = ClientWithMiddleware::from(retro_examples::client());
        Ok(client.get(format!("http://127.0.0.1:{}", free_port())).send().await?)
    }
    let mut attempts = 0;
    fetch(&mut attempts).await.unwrap_err();
    assert_eq!(attempts, 3);
}

#[tokio::test]
async fn a_blank_key_is_no_key() {
    let (server, client) = (Server::start().await, client(Version::HTTP_11, quick()));
    for blank in ["", " ", "\"\""] {
        let request = client.post(server.at("503")).header("idempotency-key", blank);
        assert_eq!(send(&client, request).await.1, 1, "{blank:?}");
    }
}

#[tokio::test]
async fn repeat_if_chooses_what_is_repeated_but_not_what_is_hedged() {
    let server = Server::start().await;
    let posts = quick().repeat_if(|request| request.method() == Method::POST);
    let client = client(Version::HTTP_11, posts.hedge(Duration::ZERO).deadline(millis(200)));
    assert_eq!(send(&client, client.post(server.at("529-201"))).await.1, 2);
    assert_eq!(send(&client, client.get(server.at("503-200"))).await.1, 1);
    server.take();
    let error = client.post(server.at("hang-201")).send().await.unwrap_err();
    assert!(matches!(&error, Error::Middleware(error) if error.is::<TimedOut>()), "{error:?}");
    assert_eq!(server.take().len(), 1);
}

#[tokio::test]
async fn a_caller_replaces_the_rules_and_backoff_adds_them_back_beneath_it() {
    let server = Server::start().await;
    let teapots = RetryMiddleware::new(retro::caller!(
        error = Error, output = Response,
        on = Ok(r) if r.status() == 418 => constant(1ms).max_retries(5),
        on = Ok(r) if r.status() == 502 => stop,
    ));
    let with_backoff = teapots.clone().backoff(constant(millis(1)).max_retries(2));
    for (middleware, expected) in [(teapots, [6, 1, 1]), (with_backoff, [6, 1, 3])] {
        let client = client(Version::HTTP_11, middleware);
        for (path, attempts) in ["418", "502", "503"].into_iter().zip(expected) {
            assert_eq!(send(&client, client.get(server.at(path))).await.1, attempts, "{path}");
        }
    }
}

#[tokio::test]
async fn a_hint_over_a_minute_ends_the_call_unless_the_strategy_allows_it() {
    let server = Server::start().await;
    let impatient = client(Version::HTTP_11, quick());
    assert_eq!(impatient.get(server.at("wait:61")).send().await.unwrap().status(), 429);
    let patient = quick().backoff(constant(millis(1)).max_after(secs(90)));
    let patient = client(Version::HTTP_11, patient);
    let waiting = tokio::time::timeout(millis(200), patient.get(server.at("wait:61")).send());
    assert!(waiting.await.is_err());
}

#[tokio::test]
async fn every_outage_of_an_origin_opens_its_breaker_and_no_other() {
    let (server, other) = (Server::start().await, Server::start().await);
    let elsewhere = format!("elsewhere:{}", other.url.rsplit(':').next().unwrap());
    for (path, opens) in
        [("522", true), ("501", true), ("hang", true), ("404", false), (&*elsewhere, false)]
    {
        let limit = if path == "hang" { millis(20) } else { secs(60) };
        let breaker = Breaker::new(2, 2, secs(3_600));
        let client =
            client(Version::HTTP_11, quick().timeout(limit).breaker_per_origin(breaker, 9));
        for _ in 0..2 {
            _ = client.get(server.at(path)).send().await;
        }
        assert_eq!(client.get(server.at("200")).send().await.is_err(), opens, "{path}");
    }
}

#[tokio::test]
async fn a_5xx_that_is_not_retried_refills_no_budget() {
    let server = Server::start().await;
    let client = client(Version::HTTP_11, quick().budget(Budget::new(1, 1.0)));
    for (path, attempts) in [("503", 2), ("501", 1), ("503", 1), ("200", 1), ("503", 2)] {
        assert_eq!(send(&client, client.get(server.at(path))).await.1, attempts, "{path}");
    }
}

#[cfg(feature = "tracing")]
#[tokio::test]
async fn events_name_the_method_the_origin_and_the_status() {
    let (server, client) = (Server::start().await, client(Version::HTTP_11, quick()));
    let events = retro_tests::events::Events::record();
    client.get(server.at("503-501")).send().await.unwrap();
    client.post(server.at("502")).send().await.unwrap();
    let origin = &server.url;
    assert_eq!(
        events.take(&["message", "method", "origin", "status", "reason"]),
        [
            format!("retrying GET {origin} 503"),
            format!("giving up GET {origin} 501 NotRetriable"),
            format!("giving up POST {origin} 502 NotRetriable"),
        ]
    );
}
