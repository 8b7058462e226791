//! What an HTTP/2 server can do to a request. reqwest's own retries are off.

use h2::Reason;
use retro::reqwest::{DirectClient, is_transient};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Class::{self, *};
use super::class;

async fn class_of(serve: impl AsyncFnOnce(TcpStream)) -> Class {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge();
    let client = DirectClient::new(client.retry(reqwest::retry::never())).unwrap();
    let server = async {
        serve(listener.accept().await.unwrap().0).await;
        std::future::pending().await
    };
    let error = tokio::select! {
        result = async { client.get(url).send().await?.bytes().await } => result.unwrap_err(),
        never = server => never,
    };
    class(client.is_safe_to_retry(&error), is_transient(&error))
}

#[derive(Clone, Copy)]
enum Act {
    Reset(Reason),
    GoAway(Reason),
    Close,
}

/// The server takes the request, perhaps begins a reply, and then acts.
async fn class_after(act: Act, begins_body: bool) -> Class {
    class_of(async |stream| {
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
        let mut body = None;
        if begins_body {
            let reply = body.insert(respond.send_response(http::Response::new(()), false).unwrap());
            reply.send_data("half".into(), false).unwrap();
            // The pong proves that the client has read that far.
            let mut pings = connection.ping_pong().unwrap();
            let flush = async {
                tokio::task::yield_now().await;
                pings.ping(h2::Ping::opaque()).await
            };
            tokio::select! { _ = connection.accept() => {}, _ = flush => {} }
        }
        match act {
            Act::Reset(reason) => respond.send_reset(reason),
            Act::GoAway(reason) => connection.abrupt_shutdown(reason),
            Act::Close => return,
        }
        connection.accept().await;
    })
    .await
}

#[tokio::test]
async fn a_refused_stream_is_safe() {
    assert_eq!(class_after(Act::Reset(Reason::REFUSED_STREAM), false).await, Safe);
}

#[tokio::test]
async fn a_go_away_that_excludes_the_request_is_safe() {
    const SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    for (reason, expected) in [
        (Reason::NO_ERROR, Safe),
        (Reason::ENHANCE_YOUR_CALM, Safe),
        (Reason::HTTP_1_1_REQUIRED, Permanent),
    ] {
        // h2's server counts a request as soon as it reads it, so these frames are written raw.
        let serve = async |mut stream: TcpStream| {
            stream.read_exact(&mut [0; 24]).await.unwrap();
            let go_away = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0];
            let frames = [&SETTINGS[..], &go_away, &u32::from(reason).to_be_bytes()].concat();
            stream.write_all(&frames).await.unwrap();
            let _ = stream.read_to_end(&mut Vec::new()).await;
        };
        assert_eq!(class_of(serve).await, expected, "{reason:?}");
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_may_have_been_applied() {
    let acts = [
        Act::Reset(Reason::INTERNAL_ERROR),
        Act::Reset(Reason::CANCEL),
        Act::Reset(Reason::ENHANCE_YOUR_CALM),
        Act::GoAway(Reason::INTERNAL_ERROR),
        Act::GoAway(Reason::NO_ERROR),
        Act::Close,
    ];
    for (case, act) in acts.into_iter().enumerate() {
        for begins_body in [false, true] {
            assert_eq!(class_after(act, begins_body).await, Ambiguous, "{case} {begins_body}");
        }
    }
}

#[tokio::test]
async fn a_request_that_the_server_finds_malformed_is_permanent() {
    assert_eq!(class_after(Act::Reset(Reason::PROTOCOL_ERROR), false).await, Permanent);
}
