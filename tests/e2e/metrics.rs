//! `/metrics` under a real Prometheus, the files in `deploy/monitoring`, and the health checks.

use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store, with_dashboards};
use crate::support::http::fetch;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::{ROOT, free_address, until};

const BUSY: &str = r#"
lanes:
  limited:
    account: max
    run: |
      echo '{"outcome": "deferred", "code": "usage_limit", "retry_in": "1h", "windows": {"five_hour": {"used": 81, "resets_at": "2099-01-01T00:00:00Z"}}}' > $LANEWAY_RESULT
  broke:
    account: api
    run: |
      echo '{"outcome": "deferred", "code": "out_of_credit"}' > $LANEWAY_RESULT
  spender: { run: $LANEWAY_BIN lane spend 1.5; . $HOLD }
  after: { run: "true", needs: spender }
"#;

#[test]
fn prometheus_scrapes_a_fleet_through_a_failover_and_every_panel_has_data() {
    let (mut fleet, urls) = with_dashboards(Site::new(), Store::Embedded, 2);
    let (rules, address) = (
        format!("{ROOT}/deploy/monitoring/alerts.yaml"),
        free_address(),
    );
    let targets: Vec<_> = urls
        .iter()
        .map(|url| url.trim_start_matches("http://"))
        .collect();
    let scrape = json!({ "job_name": "fleet", "authorization": { "credentials": "viewer-secret" }, "static_configs": [{ "targets": targets }] });
    let global = json!({ "scrape_interval": "1s", "evaluation_interval": "1s" });
    fleet.write(
        "prometheus.yaml",
        json!({ "global": global, "rule_files": [rules], "scrape_configs": [scrape] }).to_string(),
    );
    fleet
        .shell("promtool check config prometheus.yaml")
        .exits(0)
        .says("8 rules found");
    let _prometheus = Process::start(fleet.program("prometheus").args([
        "--config.file=prometheus.yaml",
        &format!("--web.listen-address={address}"),
    ]));
    let ask = |query: &str| {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("query", query)
            .finish();
        let answer: Value = serde_json::from_str(
            &fetch(&format!("http://{address}/api/v1/query"), "", Some(&form)).1,
        )
        .unwrap_or_default();
        Vec::from_iter(
            answer["data"]["result"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|series| series["value"][1].as_str().unwrap().to_owned()),
        )
    };
    let until_it_is =
        |query: &str, value: &str| until(&format!("{query} is {value}"), || ask(query) == [value]);
    until_it_is("sum(up)", "2");

    fleet.apply(
        "accounts: { max: { kind: subscription }, api: { kind: api } }\nbudget: { day_usd: 10 }",
    );
    fleet.add_worker("w", "--slots 4");
    fleet.submit("b", BUSY);
    let expected = [
        ("sum(laneway_leader)", "1"),
        ("laneway_leases", "1"),
        ("laneway_holds", "2"),
        ("laneway_lanes_waiting{reason='account_hold'}", "1"),
        ("laneway_lanes_waiting{reason='dependency'}", "1"),
        (
            "laneway_spent_dollars{scope='day'} / laneway_cap_dollars",
            "0.15",
        ),
        ("laneway_account_window_used_ratio", "0.81"),
        ("laneway_attempts_total{ending='deferred'}", "2"),
        ("sum(laneway_failovers_total)", "0"),
        (
            "ALERTS{alertname='LanewayAccountIsOut', account='api'}",
            "1",
        ),
    ];
    expected
        .iter()
        .for_each(|(query, value)| until_it_is(query, value));
    let board: Value = serde_json::from_str(
        &std::fs::read_to_string(format!("{ROOT}/deploy/monitoring/grafana.json")).unwrap(),
    )
    .unwrap();
    for target in board["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$job", "fleet")
            .replace("$__rate_interval", "5m")
            .replace("$__range", "1h");
        until(&format!("{query} has data"), || {
            ask(&query).first().is_some_and(|value| value != "NaN")
        });
    }

    let metrics = format!("{}/metrics", urls[0]);
    assert_eq!(
        ["", "worker-secret"].map(|token| fetch(&metrics, token, None).0),
        [401, 401]
    );
    fleet.write("metrics", fetch(&metrics, "viewer-secret", None).1);
    fleet.shell("promtool check metrics < metrics").exits(0);
    assert!(!fleet.read("metrics").contains("spender") && !fleet.read("metrics").contains("b@1"));
    let rules = std::fs::read_to_string(rules).unwrap();
    for name in rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("laneway_"))
    {
        assert!(fleet.read("metrics").contains(name), "{name}");
    }

    fleet.run("handover").exits(0);
    until_it_is("sum(laneway_failovers_total)", "1");
    until_it_is(
        &format!(
            "sum(laneway_leases) * sum(laneway_leases{{instance='{}'}})",
            targets[1]
        ),
        "1",
    );
}

#[test]
fn health_needs_no_token_and_readiness_follows_the_store() {
    let (mut fleet, [http, probe]) = (
        Fleet::planned(Site::new(), Some(Etcd::start(1)), 2, ""),
        [(); 2].map(|()| free_address()),
    );
    let get = |address, path: &str| fetch(&format!("http://{address}/{path}"), "", None);
    fleet.etcd().members[0].kill();
    fleet.start_coordinator(0, &format!("--http {http}"));
    until("it is alive", || get(http, "healthz").0 == 200);
    assert_eq!(get(http, "readyz").0, 503);
    fleet.etcd().restart(0);
    until("it leads", || {
        get(http, "readyz") == (200, "leading\n".into())
    });
    fleet.start_coordinator(1, &format!("--probe {probe}"));
    until("the other stands by", || {
        get(probe, "readyz") == (200, "standing by\n".into())
    });
    assert!(!get(probe, "metrics").1.contains("laneway"));
}
