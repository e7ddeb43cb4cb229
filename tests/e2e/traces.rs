//! Traces, and logs as JSON.

use serde_json::{Value, json};

use crate::support::collector::Collector;
use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::vendor::{Vendor, done, model};
use crate::support::{alike, holding, until};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn traced(collector: &Collector) -> Site {
    let mut site = Site::new();
    site.set(ENDPOINT, &collector.over_http());
    site.set("OTEL_BSP_SCHEDULE_DELAY", "20");
    site
}

#[test]
fn a_batch_is_one_trace_across_coordinators_steps_and_model_calls() {
    let (collector, vendor) = (Collector::default(), Vendor::scripted([done()]));
    let mut site = traced(&collector);
    site.set("OTEL_RESOURCE_ATTRIBUTES", "team=shop");
    site.set(
        "CALL",
        &json!({ "model": model("claude"), "stream": true }).to_string(),
    );
    site.write("key", "made-up");
    let mut fleet = Fleet::on(site, Some(Etcd::start(1)), 2, "");
    fleet
        .site
        .fake_agent("claude", r#"call "$CALL" >/dev/null; replay ok"#);
    fleet.apply(&format!(
        "accounts: {{ a: {{ kind: api, agent: claude, key: {{ file: key }}, base_url: '{}' }} }}",
        vendor.url
    ));
    fleet.add_worker("w", "");
    fleet.submit(
        "b",
        "lanes:
           long: { setup: 'echo $TRACEPARENT > $SITE/parent', run: . $HOLD }
           agent: { agent: claude, isolate: none, prompt: x, verify: 'true', needs: long }",
    );
    fleet.until_started(1);
    until("the first leader has sent its span", || {
        collector.paths().contains(&"?/wait".into())
    });
    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    fleet.coordinators[1 - leader].until_it_says("adopted");
    fleet.open_gate();
    let trace = fleet.json("wait b")["trace_id"]
        .as_str()
        .unwrap()
        .to_owned();

    let within = [
        "",
        "/attempt",
        "/attempt",
        "/attempt/adopt",
        "/attempt/chat",
        "/attempt/setup",
        "/attempt/verify",
        "/attempt/work",
        "/attempt/work",
        "/wait",
        "/wait",
    ];
    until("all spans have come", || {
        collector.spans().len() >= within.len()
    });
    assert_eq!(collector.paths(), within.map(|path| format!("batch{path}")));
    let spans = collector.spans();
    assert!(
        spans
            .iter()
            .all(|span| span.trace == trace && span.get("team") == "shop")
    );
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    assert_eq!(
        fleet.read("parent"),
        format!("00-{trace}-{}-01\n", named("setup").parent)
    );
    assert_eq!(
        ["batch", "chat"].map(|name| named(name).get("service.name")),
        ["laneway-coordinator", "laneway-worker"]
    );
    assert_eq!(named("chat").get("gen_ai.request.model"), model("claude"));
    assert!(
        named("chat")
            .get("gen_ai.usage.output_tokens")
            .parse::<u32>()
            .unwrap()
            > 0
    );
}

#[test]
fn the_leader_stands_in_for_the_span_of_an_attempt_whose_worker_died() {
    let collector = Collector::default();
    let mut fleet = Fleet::on(traced(&collector), None, 1, "--lease-ttl 2s");
    fleet.add_worker("w", "");
    fleet.submit("b", &alike(1, "setup: 'true', run: . $HOLD, on_lost: fail"));
    fleet.until_started(1);
    until("the step's span has come", || {
        collector.paths().contains(&"?/setup".into())
    });
    fleet.workers[0].kill();
    until("the trace is whole", || {
        collector.paths()
            == [
                "batch",
                "batch/attempt",
                "batch/attempt/setup",
                "batch/wait",
            ]
    });
    assert!(
        collector
            .spans()
            .iter()
            .any(|span| span.get("laneway.ending") == "lost")
    );
}

#[test]
fn run_sends_its_trace_over_grpc_before_it_exits_unless_the_variables_say_otherwise() {
    let (collector, mut site) = (
        Collector::default(),
        Site::with("b.yaml", &alike(1, "run: 'echo $TRACEPARENT > parent'")),
    );
    site.set(ENDPOINT, &collector.over_grpc());
    site.set("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    site.shell("OTEL_SDK_DISABLED=true $LANEWAY run b.yaml && OTEL_TRACES_SAMPLER=always_off $LANEWAY run b.yaml")
        .exits(0);
    assert!(collector.spans().is_empty() && site.read("parent").ends_with("-00\n"));
    site.shell("OTEL_EXPORTER_OTLP_PROTOCOL=smoke $LANEWAY run b.yaml")
        .exits(0)
        .says("no traces are sent: the OTLP protocol `smoke`");
    site.shell("OTEL_SERVICE_NAME=mine $LANEWAY run b.yaml")
        .exits(0);
    assert_eq!(
        collector.paths(),
        ["batch", "batch/attempt", "batch/attempt/work", "batch/wait"]
    );
    assert!(
        collector
            .spans()
            .iter()
            .all(|span| span.get("service.name") == "mine")
    );
}

#[test]
fn a_collector_that_never_answers_holds_up_no_lane_and_no_exit() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut site = Site::with("b.yaml", &alike(200, "run: [/bin/true]"));
    site.set(
        ENDPOINT,
        &format!("http://{}", silent.local_addr().unwrap()),
    );
    // Whatever waited for it, or for room in the queue, would wait for an hour.
    [
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "8"),
    ]
    .into_iter()
    .for_each(|(name, value)| site.set(name, value));
    site.run("run b.yaml").exits(0).says("200 succeeded");
    silent.set_nonblocking(true).unwrap();
    assert!(silent.accept().is_ok());
}

#[test]
fn the_log_can_be_one_json_object_to_a_line() {
    let mut site = Site::new();
    site.set("LANEWAY_LOG_FORMAT", "json");
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet.open_gate();
    fleet.submit("b", &holding(1));
    fleet.run("wait b").exits(0);
    let lines = |log: String| {
        Vec::from_iter(
            log.lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()),
        )
    };
    let granted = lines(fleet.coordinators[0].stderr())
        .into_iter()
        .find(|line| line["message"] == "granted")
        .unwrap();
    assert_eq!(
        [
            &granted["level"],
            &granted["batch"],
            &granted["lane"],
            &granted["worker"]
        ],
        ["INFO", "b@1", "l0", "w"]
    );
    assert!(
        lines(fleet.workers[0].stderr())
            .iter()
            .any(|line| line["span"]["fence"] == granted["fence"])
    );
    fleet
        .run("worker --log-format xml")
        .exits(2)
        .says("possible values: text, json");
}
