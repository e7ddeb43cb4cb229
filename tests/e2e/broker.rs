//! The database broker, on real PostgreSQL.

use crate::support::alike;
use crate::support::fleet::Fleet;
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::site::Site;

fn fleet(postgres: &Postgres) -> Fleet {
    let mut site = Site::new();
    site.set("APP_URL", &postgres.url);
    site.set("BOB_TOKEN", "bob-token");
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.apply(
        "databases: { app: { url: { env: APP_URL }, max_rows: 3, timeout: 2s }, scratch: { url: { env: APP_URL }, write: true } }
owners: { bob: { token: { env: BOB_TOKEN } } }",
    );
    fleet.add_worker("w", "--slots 4");
    fleet
}

#[test]
fn the_broker_answers_one_read_within_its_limits_and_refuses_all_else() {
    let postgres = Postgres::start();
    let fleet = fleet(&postgres);
    let cases = [
        ("SELECT sum(cents), 'a;b' FROM refunds;", "150\ta;b"),
        (
            "SELECT id FROM refunds, generate_series(1, 1000) ORDER BY id",
            "1\n1\n1\nlaneway: there is more",
        ),
        ("SELECT pg_sleep(100)", "statement timeout"),
        ("DELETE FROM refunds", "read-only"),
        (
            "WITH gone AS (DELETE FROM refunds RETURNING id) SELECT * FROM gone",
            "read-only",
        ),
        (
            "SELECT set_config('transaction_read_only', 'off', true)",
            "before any query",
        ),
        ("COPY refunds TO PROGRAM 'true'", "read-only"),
        ("SELECT 1; SELECT 2", "one statement at a time"),
        ("COMMIT; DELETE FROM refunds", "one statement at a time"),
    ];
    cases
        .iter()
        .enumerate()
        .for_each(|(lane, (sql, _))| fleet.write(&format!("l{lane}.sql"), sql));
    fleet.submit(
        "b",
        &alike(
            cases.len(),
            r#"database: app, run: '$LANEWAY_BIN lane sql "$(cat $SITE/$LANEWAY_LANE.sql)"'"#,
        ),
    );
    assert_eq!(
        fleet.run("wait b --json").exits(1).json()["counts"]["succeeded"],
        2
    );
    cases
        .iter()
        .enumerate()
        .for_each(|(lane, (_, answer))| _ = fleet.run(&format!("logs b l{lane}")).says(answer));
    assert_eq!(postgres.query("SELECT count(*) FROM refunds"), "5");
    fleet.submit(
        "write",
        &alike(1, "database: scratch, evidence: sql, run: $LANEWAY_BIN lane sql 'DELETE FROM refunds WHERE id = 1'"),
    );
    fleet.run("wait write").exits(0);
    assert_eq!(postgres.query("SELECT count(*) FROM refunds"), "4");
}

#[test]
fn a_lane_gets_a_token_for_its_attempt_and_never_the_url_and_needs_an_answer_as_evidence() {
    let postgres = Postgres::start();
    let fleet = fleet(&postgres);
    fleet.submit(
        "b",
        "lanes:
  asks: { database: app, evidence: sql, run: 'env > $SITE/asks; $LANEWAY_BIN lane sql \"SELECT 1\"' }
  idle: { database: app, evidence: sql, run: '$LANEWAY_BIN lane sql \"SELECT nothing\" || true' }
  other: { run: env > $SITE/other }",
    );
    fleet
        .run("wait b")
        .exits(1)
        .says("no SQL statement was answered");
    assert_eq!(
        (fleet.endings("b asks"), fleet.endings("b idle")),
        (vec!["succeeded".into()], vec!["error".into(); 2])
    );
    assert!(
        !(fleet.read("asks") + &fleet.read("other")).contains(PASSWORD)
            && !fleet.read("other").contains("LANEWAY_DATABASE")
    );
    fleet
        .shell("env $(grep -E 'LANEWAY_(DATABASE|SOCKET|FENCE)' asks) $LANEWAY lane sql 'SELECT 1'")
        .exits(2)
        .says("its attempt has ended");
    fleet
        .shell("LANEWAY_TOKEN=bob-token $LANEWAY submit b.yaml")
        .exits(2)
        .says("the database `app`, which the fleet does not have for the owner `bob`");
}

#[test]
fn the_broker_is_encrypted_where_psql_is_and_a_url_that_requires_tls_never_falls_back() {
    let postgres = Postgres::start();
    let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert_eq!(postgres.query(sql), "t");
    let mut site = Site::with(
        "b.yaml",
        &alike(
            1,
            &format!("database: app, run: $LANEWAY_BIN lane sql '{sql}' > ssl"),
        ),
    );
    site.write(
        "fleet.yaml",
        "databases: { app: { url: { env: APP_URL } } }",
    );
    for (mode, code, answer) in [
        ("prefer", 0, "t"),
        ("disable", 0, "f"),
        ("verify-full", 1, ""),
    ] {
        site.set("APP_URL", &format!("{}?sslmode={mode}", postgres.url));
        site.run("run b.yaml --fleet fleet.yaml").exits(code);
        assert_eq!(
            site.read("ssl").lines().last().unwrap_or(""),
            answer,
            "{mode}"
        );
    }
}

#[test]
fn an_agent_whose_statements_never_reached_its_database_is_an_error_and_one_whose_sql_was_wrong_is_not()
 {
    let postgres = Postgres::start();
    let mut site = Site::new();
    let connected =
        r#"s/"mcp_servers":\[\]/"mcp_servers":[{"name":"database","status":"connected"}]/"#;
    site.fake_agent(
        "claude",
        &format!("$LANEWAY_BIN lane sql 'SELECT nothing'; replay ok | sed '{connected}'"),
    );
    site.set("ANTHROPIC_API_KEY", "made-up-key");
    site.set("UP", &postgres.url);
    site.set(
        "DOWN",
        &format!("postgres://app@{}/postgres", crate::support::free_address()),
    );
    site.write(
        "fleet.yaml",
        "databases: { up: { url: { env: UP } }, down: { url: { env: DOWN } } }",
    );
    site.write(
        "p/b.yaml",
        "defaults: { agent: claude, prompt: x }\nlanes: { up: { database: up }, down: { database: down } }",
    );

    site.run("run p/b.yaml --fleet fleet.yaml")
        .exits(1)
        .says("none of its SQL statements reached the database");

    assert_eq!(
        [site.endings("b up"), site.endings("b down")],
        [vec!["succeeded"], vec!["error"; 2]]
    );
}
