//! retro's `tracing` events, as fields.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::{Field, Visit};
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

type Fields = BTreeMap<&'static str, String>;

/// Records this thread's events, from INFO up, until it is dropped.
pub struct Events {
    seen: Arc<Mutex<Vec<Fields>>>,
    _guards: (DefaultGuard, Dispatch),
}

impl Events {
    pub fn record() -> Self {
        let second = second_subscriber();
        let seen = Arc::default();
        let subscriber = tracing_subscriber::registry().with(Recorder(Arc::clone(&seen)));
        Self { seen, _guards: (tracing::subscriber::set_default(subscriber), second) }
    }

    /// Each event since the last call, as those of these fields that it has.
    pub fn take(&self, names: &[&str]) -> Vec<String> {
        let line = |fields: Fields| {
            let values = names.iter().filter_map(|name| fields.get(name).map(String::as_str));
            values.collect::<Vec<_>>().join(" ")
        };
        self.seen.lock().unwrap().drain(..).map(line).collect()
    }
}

/// With one subscriber in the process, tracing caches for everyone what a thread without it thinks
/// of an event. While this one lives, that shortcut is off.
pub fn second_subscriber() -> Dispatch {
    Dispatch::new(tracing_subscriber::registry())
}

struct Recorder(Arc<Mutex<Vec<Fields>>>);

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if event.metadata().target() == "retro" && *event.metadata().level() <= tracing::Level::INFO
        {
            let mut fields = Collector(Fields::new());
            event.record(&mut fields);
            self.0.lock().unwrap().push(fields.0);
        }
    }
}

struct Collector(Fields);

impl Visit for Collector {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.insert(field.name(), format!("{value:?}"));
    }
}
