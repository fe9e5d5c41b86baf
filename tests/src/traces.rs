//! What this process reports through `tracing`, kept for assertions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, Once};

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

static TRACES: Mutex<Vec<Trace>> = Mutex::new(Vec::new());

/// An event, or the fields given to a span.
#[derive(Clone, Debug)]
pub struct Trace {
    /// Its level.
    pub level: Level,
    /// The module that it came from.
    pub target: &'static str,
    /// The name of the span itself, or of the event's innermost one.
    pub span: Option<&'static str>,
    fields: Fields,
}

impl Trace {
    /// Keeps all that any thread reports from now on, down to `level`. Only the first call in a process counts.
    pub fn record(level: Level) {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let subscriber = Registry::default().with(LevelFilter::from_level(level)).with(Recorder);
            tracing::subscriber::set_global_default(subscriber).expect("another subscriber is installed");
        });
    }

    /// All that has been kept, oldest first.
    pub fn all() -> Vec<Self> {
        TRACES.lock().unwrap().clone()
    }

    /// A field's value, or "". An event also has the fields of its span, and its text is the field `message`.
    pub fn field(&self, name: &str) -> &str {
        self.fields.0.get(name).map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, Default)]
struct Fields(BTreeMap<&'static str, String>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.insert(field.name(), format!("{value:?}"));
    }
}

struct Recorder;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.on_record(id, &Record::new(attributes.values()), context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = span.extensions().get::<Fields>().cloned().unwrap_or_default();
        values.record(&mut fields);
        span.extensions_mut().replace(fields.clone());
        keep(span.metadata(), Some(span.name()), fields);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let span = context.event_span(event);
        let mut fields = span.as_ref().and_then(|span| span.extensions().get::<Fields>().cloned()).unwrap_or_default();
        event.record(&mut fields);
        keep(event.metadata(), span.map(|span| span.name()), fields);
    }
}

fn keep(metadata: &'static Metadata<'static>, span: Option<&'static str>, fields: Fields) {
    TRACES.lock().unwrap().push(Trace { level: *metadata.level(), target: metadata.target(), span, fields });
}
