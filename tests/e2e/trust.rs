//! Tokens, TLS and the Unix socket; health and reflection.

use std::os::unix::fs::PermissionsExt;

use tonic::transport::Channel;
use tonic::{Code, Request};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::{block_on, free_address};

const BATCH: &str = "lanes: { a: { run: 'true' } }";

#[test]
fn each_token_opens_only_its_own_doors() {
    let fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.submit("b", BATCH);
    let with = |env: &str, words: &str| {
        fleet.shell(&format!(
            "unset LANEWAY_TOKEN LANEWAY_WORKER_TOKEN LANEWAY_VIEWER_TOKEN; {env} $LANEWAY {words}"
        ))
    };
    with("", "status").exits(4).says("needs a token");
    assert_eq!(
        with("LANEWAY_TOKEN=wrong", "status --json").exits(4).json()["error"]["code"],
        "token_refused"
    );
    with("LANEWAY_VIEWER_TOKEN=viewer-secret", "status b").exits(0);
    for words in [
        "submit b.yaml",
        "cancel b",
        "retry b --failed",
        "drain w",
        "handover",
        "backup file",
    ] {
        with("LANEWAY_VIEWER_TOKEN=viewer-secret", words)
            .exits(4)
            .says("needs the admin token");
    }
    with("LANEWAY_TOKEN=worker-secret", "submit b.yaml")
        .exits(4)
        .says("the worker token may not do this");
    with("LANEWAY_TOKEN=worker-secret", "logs b a").exits(4);
    for token in ["", "wrong", "viewer-secret"] {
        with(&format!("LANEWAY_WORKER_TOKEN={token}"), "worker").exits(4);
    }
    assert_eq!(fleet.json("status")["batches"].as_array().unwrap().len(), 1);

    fleet.write("token", "\u{feff}admin-secret\r\n");
    with("LANEWAY_TOKEN_FILE=token", "submit b.yaml").exits(0);
    with("LANEWAY_TOKEN_FILE=missing", "status")
        .exits(2)
        .says("LANEWAY_TOKEN_FILE");
    with("LANEWAY_TOKEN=a LANEWAY_TOKEN_FILE=token", "status")
        .exits(2)
        .says("unset one");
    with(
        "LANEWAY_TOKEN=a LANEWAY_VIEWER_TOKEN=a",
        "coordinator --listen 127.0.0.1:0",
    )
    .exits(2)
    .says("a token of its own");
    assert!(!fleet.coordinators[0].stderr().contains("secret"));
}

/// Follows what the coordinator prints, word for word.
fn join_as_told(site: &Site, coordinator: &Process) {
    coordinator.until_it_says("only look");
    let told = |what: &str| {
        let stdout = coordinator.stdout();
        let line = stdout
            .lines()
            .find_map(|line| line.trim().strip_prefix(what))
            .unwrap();
        format!(
            "exec env {}",
            line.replace(" laneway ", " $LANEWAY ")
                .replace(" FILE ", " b.yaml --wait ")
        )
    };
    let _worker = Process::start(site.program("sh").args(["-c", &told("add a worker:")]));
    site.shell(&told("submit a batch:")).exits(0);
    site.shell(&told("only look:")).exits(0).says("1 succeeded");
}

#[test]
fn a_coordinator_with_no_tokens_makes_its_own_and_its_socket_needs_none() {
    let site = Site::with("b.yaml", BATCH);
    let coordinator = site.start("coordinator --listen 127.0.0.1:0");
    join_as_told(&site, &coordinator);
    assert!(
        !coordinator
            .stdout()
            .contains(site.read("state/secrets/admin.token").trim())
    );
    let mode = |path| {
        std::fs::metadata(site.path(path))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        ["state/sockets", "state/secrets/admin.token"].map(mode),
        [0o700, 0o600]
    );
    let _worker = site.start("worker");
    site.run("submit b.yaml --wait").exits(0);
}

#[test]
fn clients_in_the_folder_of_a_coordinator_on_etcd_stay_with_that_fleet() {
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "");
    fleet.write("b.yaml", BATCH);
    fleet
        .shell("unset LANEWAY_COORDINATOR LANEWAY_TOKEN; $LANEWAY submit b.yaml")
        .exits(0);
    let here = |fleet: &Fleet, words| {
        fleet.shell(&format!(
            "unset LANEWAY_COORDINATOR; $LANEWAY {words} --patience 0"
        ))
    };
    here(&fleet, "run b.yaml")
        .exits(0)
        .says("--coordinator local");
    here(&fleet, "status b").exits(0).says("1 waiting");
    here(&fleet, "status b --coordinator local")
        .exits(0)
        .says("1 succeeded");
    fleet.coordinators[0].kill();
    here(&fleet, "status b")
        .exits(4)
        .says("start it again")
        .says("--coordinator local");
    here(&fleet, "run b.yaml").exits(0);
    here(&fleet, "status b").exits(0).says("b@2");
}

#[test]
fn a_worker_and_a_client_that_start_before_their_folders_coordinator_on_etcd_find_it() {
    let (site, etcd) = (
        Site::with("b.yaml", "lanes: { a: { run: 'true' } }"),
        Etcd::start(1),
    );
    let (worker, mut submit) = (
        site.start("worker"),
        site.start("submit b.yaml --wait --patience 100s"),
    );
    worker.until_it_says("local.sock");
    let _coordinator = site.start(&format!(
        "coordinator --etcd {} --listen 127.0.0.1:0",
        etcd.urls()
    ));
    submit.finish().exits(0).says("1 succeeded");
}

#[test]
fn tls_works_with_a_given_or_a_self_signed_certificate_and_is_checked() {
    let site = Site::with("b.yaml", BATCH);
    join_as_told(
        &site,
        &site.start("coordinator --listen 127.0.0.1:0 --tls-self-signed"),
    );

    let address = free_address();
    let made = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    let coordinator = site.start(&format!(
        "coordinator --listen {address} --tls-cert cert.pem --tls-key key.pem"
    ));
    coordinator.until_it_says("leading");
    let status = |flags: String| {
        site.shell(&format!(
            "LANEWAY_TOKEN_FILE=state/secrets/admin.token $LANEWAY status --patience 0 {flags}"
        ))
    };
    status(format!("--coordinator https://{address} --tls-ca cert.pem")).exits(0);
    status(format!(
        "--coordinator https://{address} --tls-ca state/secrets/tls.crt"
    ))
    .exits(4)
    .says("--tls-ca");
    status(format!("--coordinator http://{address}"))
        .exits(4)
        .says("https://");
    site.run("coordinator --listen 127.0.0.1:0 --tls-cert b.yaml --tls-key key.pem")
        .exits(2)
        .says("not a PEM file");
}

/// In a network namespace with nothing but loopback, which also gets an address that is not a
/// loopback address.
#[test]
fn beyond_loopback_there_is_no_plaintext_unless_it_is_asked_for() {
    let mut site = Site::new();
    site.set("LANEWAY_TOKEN", "secret");
    site.write(
        "inside",
        "ip link set lo up && ip address add 192.0.2.1/32 dev lo || exit 9
        $LANEWAY coordinator --listen 192.0.2.1:7433; echo refused $?
        $LANEWAY coordinator --listen 192.0.2.1:7433 --plaintext &
        $LANEWAY status --coordinator http://192.0.2.1:7433; echo unsent $?
        $LANEWAY status --coordinator http://192.0.2.1:7433 --plaintext --patience 60; echo allowed $?
        kill $!; wait",
    );
    site.shell("unshare --map-root-user --net sh inside")
        .says("needs TLS")
        .says("refused 2")
        .says("unencrypted")
        .says("unsent 2")
        .says("allowed 0");
}

#[test]
fn health_and_reflection_need_a_token_except_health_on_the_probe_port() {
    let probe = free_address();
    let fleet = Fleet::new(Store::Embedded, 1, &format!("--probe {probe}"));
    let (main, probe) = (fleet.url(0), format!("http://{probe}"));
    fn request<T>(message: T, token: &str) -> Request<T> {
        let mut request = Request::new(message);
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {token}").parse().unwrap());
        request
    }
    let channel = async |url: &str| {
        Channel::from_shared(url.to_owned())
            .unwrap()
            .connect()
            .await
            .unwrap()
    };
    let health = async |url: &str, token| {
        let check = request(
            HealthCheckRequest {
                service: "laneway.v1.Ops".into(),
            },
            token,
        );
        HealthClient::new(channel(url).await)
            .check(check)
            .await
            .map(|reply| reply.get_ref().status().as_str_name())
            .map_err(|status| status.code())
    };
    let services = async |url: &str, token| {
        let ask = ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        };
        let replies = ServerReflectionClient::new(channel(url).await)
            .server_reflection_info(request(tokio_stream::iter([ask]), token))
            .await;
        Ok::<_, Code>(format!(
            "{:?}",
            replies
                .map_err(|status| status.code())?
                .into_inner()
                .message()
                .await
        ))
    };
    block_on(async {
        assert_eq!(health(&main, "viewer-secret").await, Ok("SERVING"));
        assert_eq!(health(&main, "").await, Err(Code::Unauthenticated));
        assert_eq!(health(&probe, "").await, Ok("SERVING"));
        assert!(
            services(&main, "viewer-secret")
                .await
                .is_ok_and(|listed| listed.contains("laneway.v1.Fleet"))
        );
        assert_eq!(services(&main, "").await, Err(Code::Unauthenticated));
        assert_eq!(services(&probe, "").await, Err(Code::Unimplemented));
    });
}

#[test]
fn a_standing_workers_forge_token_reaches_only_a_lane_that_asks_and_credentials_are_masked() {
    let mut site = Site::new();
    site.set("GITHUB_TOKEN", "made-up-0001");
    site.set("DATABASE", "postgres://app:made-up-0002@127.0.0.1/app");
    site.set("BUILD_MODE", "release-with-symbols");
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    let run = "echo $GITHUB_TOKEN. $DATABASE $BUILD_MODE";
    fleet.submit(
        "b",
        &format!("defaults: {{ run: {run} }}\nlanes: {{ plain: {{}}, asks: {{ pass_env: GITHUB_TOKEN }} }}"),
    );
    fleet.run("wait b").exits(0);
    let rest = ". postgres://app:***@127.0.0.1/app release-with-symbols\n";
    assert_eq!(
        ["plain", "asks"].map(|lane| fleet.run(&format!("logs b {lane}")).stdout),
        [rest.into(), format!("***{rest}")]
    );

    fleet.write(
        "result",
        r#"{"lanes": {"more": {"run": "true", "pass_env": "GITHUB_TOKEN"}}}"#,
    );
    fleet.write(
        "c.yaml",
        "lanes: { a: { run: cp $SITE/result $LANEWAY_RESULT } }",
    );
    fleet.run("submit c.yaml --wait").exits(1).says("pass_env");
}
