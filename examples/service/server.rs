//! A shop's server, which asks another service for its prices.

use std::path::PathBuf;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use metrics_exporter_prometheus::PrometheusBuilder;
use retro::{Breaker, Scope, retro};

use crate::policy::Policy;

struct Shop {
    client: reqwest::Client,
    pricing_url: String,
    breaker: Breaker,
    policy_path: PathBuf,
    policy: RwLock<Policy>,
}

#[derive(Debug, thiserror::Error, retro::Transparent)]
enum Pricing {
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    Down(#[from] retro::BreakerOpen),
}

impl Shop {
    #[retro(
        on = e: reqwest::Error if e.is_connect() => { self.policy.read().unwrap().unreachable.clone() },
        on = e: reqwest::Error if retro::reqwest::is_transient(e) => { self.policy.read().unwrap().busy.clone() },
        breaker = &self.breaker,
    )]
    async fn price(&self) -> Result<String, Pricing> {
        Ok(self.client.get(&self.pricing_url).send().await?.error_for_status()?.text().await?)
    }
}

pub fn router(pricing_url: String, policy_path: PathBuf) -> anyhow::Result<Router> {
    let exporter = PrometheusBuilder::new().install_recorder()?;
    let shop = Shop {
        client: retro_examples::client(),
        pricing_url,
        breaker: Breaker::new(9, 12, Duration::from_secs(30)).named("pricing"),
        policy: RwLock::new(Policy::load(&policy_path)?),
        policy_path,
    };
    Ok(Router::new()
        .route("/price", get(price))
        .route("/reload", post(reload))
        .route("/metrics", get(async move || exporter.render()))
        .layer(middleware::from_fn(in_a_scope))
        .with_state(Arc::new(shop)))
}

/// However many calls a request makes, they share two seconds and four retries.
async fn in_a_scope(request: Request, next: Next) -> Response {
    Scope::new().max_duration(Duration::from_secs(2)).max_retries(4).run(next.run(request)).await
}

async fn price(State(shop): State<Arc<Shop>>) -> (StatusCode, String) {
    match shop.price().await {
        Ok(price) => (StatusCode::OK, price),
        Err(Pricing::Down(open)) => (StatusCode::SERVICE_UNAVAILABLE, open.to_string()),
        Err(Pricing::Http(error)) => (StatusCode::BAD_GATEWAY, error.without_url().to_string()),
    }
}

/// The file is read before the lock is taken, so a bad one changes nothing.
async fn reload(State(shop): State<Arc<Shop>>) -> (StatusCode, String) {
    match Policy::load(&shop.policy_path) {
        Ok(policy) => {
            let loaded = format!("busy = {}", policy.busy);
            *shop.policy.write().unwrap() = policy;
            (StatusCode::OK, loaded)
        }
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")),
    }
}
