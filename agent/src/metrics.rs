//! Prometheus metrics, which are served only if the settings ask for it.

use std::collections::BTreeMap;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use pvehatch_host::limits::Limit;
use tokio::net::TcpListener;

const SCRAPES_AT_ONCE: usize = 8;
const SCRAPE_TIME: Duration = Duration::from_secs(10);

pub type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<BTreeMap<&'static str, Family>>>);

struct Family {
    help: &'static str,
    kind: &'static str,
    samples: BTreeMap<Labels, u64>,
}

impl Metrics {
    /// Replaces every sample of a gauge.
    pub fn set(
        &self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let samples = samples.into_iter().collect();
        self.0.lock().insert(
            name,
            Family {
                help,
                kind: "gauge",
                samples,
            },
        );
    }

    /// Adds one to a counter.
    pub fn count(&self, name: &'static str, help: &'static str, labels: Labels) {
        let new = || Family {
            help,
            kind: "counter",
            samples: BTreeMap::new(),
        };
        *self
            .0
            .lock()
            .entry(name)
            .or_insert_with(new)
            .samples
            .entry(labels)
            .or_default() += 1;
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        for (
            name,
            Family {
                help,
                kind,
                samples,
            },
        ) in &*self.0.lock()
        {
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (labels, value) in samples {
                let labels: Vec<String> = labels
                    .iter()
                    .map(|(key, value)| format!("{key}=\"{}\"", escape(value)))
                    .collect();
                let _ = writeln!(text, "{name}{{{}}} {value}", labels.join(","));
            }
        }
        text
    }
}

/// Answers `GET /metrics` in plain HTTP, to anyone who can connect.
pub async fn serve(render: Arc<dyn Fn() -> String + Send + Sync>, listener: TcpListener) {
    let scrapes = Limit::new("scrapes", SCRAPES_AT_ONCE);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let Ok(place) = scrapes.take(crate::strangers::UNKNOWN) else {
            continue;
        };
        // A rendering that hangs keeps its place, so that no more threads follow it.
        let (render, place) = (render.clone(), Arc::new(place));
        let service = service_fn(move |request| {
            let (render, place) = (render.clone(), place.clone());
            let is_wanted = request.uri().path() == "/metrics";
            tokio::task::spawn_blocking(move || {
                let (mut response, _place) = (Response::new(String::new()), place);
                if is_wanted {
                    let format =
                        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
                    response.headers_mut().insert(CONTENT_TYPE, format);
                    *response.body_mut() = render();
                } else {
                    *response.status_mut() = StatusCode::NOT_FOUND;
                }
                response
            })
        });
        let scrape = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(tokio::time::timeout(SCRAPE_TIME, scrape));
    }
}

fn escape(value: &str) -> String {
    value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_forge_a_sample() {
        let metrics = Metrics::default();
        metrics.count("calls_total", "Calls.", vec![("name", "a\"} 9\n".into())]);
        let expected = "# HELP calls_total Calls.\n# TYPE calls_total counter\ncalls_total{name=\"a\\\"} 9\\n\"} 1\n";
        assert_eq!(metrics.render(), expected);
    }
}
