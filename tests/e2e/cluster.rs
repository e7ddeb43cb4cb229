//! The Helm chart, and what goes wrong with pods and containers. These run under `tests/cluster`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::providers::remote;
use crate::real_agents::isolation::nothing_planted_is_read;
use crate::support::cloud::{Cloud, Gate};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::{ROOT, alike, column, until, workflow};

const WORKERS: &str = "pods -l app.kubernetes.io/component=worker";
const HOG: &str = "echo begun; tail /dev/zero";

/// The cluster has no storage class, so each claim gets a volume made for it.
fn install(values: &str) -> Site {
    let mut site = Site::in_the_cluster();
    for claim in ["laneway-blobs", "data-laneway-etcd-0"] {
        site.shell(&format!("chmod 711 . && mkdir -m 777 {claim}"))
            .exits(0);
        let spec = json!({
            "capacity": { "storage": "20Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": site.path(claim) },
            "claimRef": { "namespace": site.namespace(), "name": claim },
        });
        let name = format!("{}-{claim}", site.namespace());
        site.write(
            "volume.json",
            json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec })
                .to_string(),
        );
        site.kubectl("create -f volume.json");
    }
    site.kubectl(&format!(
        "label namespace {} pod-security.kubernetes.io/enforce=restricted",
        site.namespace()
    ));
    site.write("values.yaml", values);
    helm(&site, "install", "");
    let secret = |name: &str, key: &str| {
        site.kubectl(&format!(
            "get secret laneway-{name} -o go-template='{{{{index .data \"{key}\" | base64decode}}}}'"
        ))
    };
    let urls = [0, 1]
        .map(|pod| {
            format!(
                "https://laneway-coordinator-{pod}.{}.svc:7433",
                site.namespace()
            )
        })
        .join(",");
    let env = [
        ("LANEWAY_TOKEN", secret("tokens", "admin")),
        ("LANEWAY_TLS_CA_PEM", secret("tls", "ca.crt")),
        ("LANEWAY_COORDINATOR", urls),
    ];
    env.iter().for_each(|(name, value)| site.set(name, value));
    site.set("LANEWAY_PATIENCE", "100s");
    site
}

fn helm(site: &Site, verb: &str, flags: &str) {
    site.shell(&format!(
        "helm {verb} laneway {ROOT}/deploy/helm/laneway -f values.yaml --set image=$LANEWAY_IMAGE --wait {flags}"
    ))
    .exits(0);
}

fn names(objects: &[Value]) -> Vec<String> {
    objects
        .iter()
        .map(|object| object["metadata"]["name"].as_str().unwrap().into())
        .collect()
}

#[test]
#[ignore = "needs tests/cluster"]
fn the_chart_scales_from_nothing_and_its_remote_lanes_outlive_failovers_and_upgrades() {
    let site = install(
        "scaling: { max: 3, downAfterSeconds: 3 }\nworker: { resources: { requests: { cpu: 10m } } }",
    );
    workers_come_and_go(&site);
    remote_lanes_go_on(&site);
    let may = |account: &str, what: &str| {
        site.shell(&format!(
            "kubectl auth can-i {what} --as system:serviceaccount:{}:laneway-{account}",
            site.namespace()
        ))
        .stdout
    };
    for (account, what) in [
        ("coordinator", "get secrets"),
        ("coordinator", "create pods"),
        ("scaler", "create jobs"),
        ("scaler", "patch deployment/laneway-worker"),
    ] {
        assert_eq!(may(account, what), "no\n", "{account} {what}");
    }
    for cap in [3, 4] {
        let batch = format!(
            "batches.shop.source.command='echo []',batches.shop.defaults.run=exit,batches.shop.budget.day_usd={cap}"
        );
        helm(&site, "upgrade", &format!("--reuse-values --set {batch}"));
        let status = site.json("status shop");
        assert_eq!(
            [&status["batch"], &status["day_budget_usd"]],
            [&json!("shop@1"), &json!(cap)]
        );
    }
    let wrong = format!(
        "helm upgrade laneway {ROOT}/deploy/helm/laneway --reuse-values --set fleet.acounts.a=1 --wait"
    );
    site.shell(&wrong).exits(1).says("unknown field `acounts`");
    site.run("budget").says("$12.00");
    site.shell("helm uninstall laneway").exits(0);
}

fn workers_come_and_go(site: &Site) {
    until("there is no worker", || site.objects(WORKERS).is_empty());
    let graph = workflow("montage-chameleon-2mass-01d-001.json");
    site.shell(&format!(
        "$LANEWAY import wfformat {} --time-scale 0.02 > montage.yaml",
        graph.display()
    ))
    .exits(0);
    let submit = "kubectl exec -i laneway-coordinator-0 -- laneway submit - --name montage --wait --json < montage.yaml";
    let report = site.shell(submit).exits(0).json();
    assert_eq!(report["counts"], json!({ "succeeded": 103 }));
    until("there is no worker again", || {
        site.objects(WORKERS).is_empty()
    });

    // Twelve lanes bring three workers. The one lane that stays keeps its own.
    let [mut first, mut last] = [(); 2].map(|()| Gate::on(site.node_address()));
    let lanes = alike(11, &format!("shell: bash, run: '{}'", first.wait()));
    site.write(
        "b.yaml",
        format!("{lanes}  long: {{ priority: 4, run: '{}' }}", last.wait()),
    );
    site.run("submit b.yaml").exits(0);
    until("all run", || site.states("b") == ["running"; 12]);
    let busy = column(&site.json("why b long")["attempts"], "worker");
    first.open();
    until("only the busy worker is left", || {
        names(&site.objects(WORKERS)) == busy
    });
    last.open();
    site.run("wait b").exits(0);
    assert_eq!(site.endings("b long"), ["succeeded"]);
}

fn remote_lanes_go_on(site: &Site) {
    let mut gate = Gate::on(site.node_address());
    let work = format!(
        "echo $HOSTNAME >> $LANEWAY_CHECKPOINT/pods; cat $LANEWAY_CHECKPOINT/pods; {}",
        gate.wait()
    );
    site.write(
        "r.yaml",
        format!(
            "remote: {{ max: 5 }}\n{}",
            alike(20, &format!("place: remote, shell: bash, run: '{work}'"))
        ),
    );
    site.run("submit r.yaml").exits(0);
    let pods = |lane: usize| {
        site.run(&format!("logs r l{lane}"))
            .stdout
            .lines()
            .map(String::from)
            .collect::<Vec<_>>()
    };
    until("five run", || (0..5).all(|lane| pods(lane).len() == 1));
    site.until_reason("r l5", "remote_max");

    let leader = column(&site.json("coordinators"), "address").remove(0);
    site.kubectl(&format!(
        "delete pod {}",
        leader
            .trim_start_matches("https://")
            .split('.')
            .next()
            .unwrap()
    ));
    let secrets = || {
        site.kubectl(
            "get secret laneway-tokens laneway-tls laneway-etcd-tls -o jsonpath='{.items[*].data}'",
        )
    };
    let before = secrets();
    helm(
        site,
        "upgrade",
        "--set 'coordinator.args={--retention=7d}' --set fleet.budget.day_usd=12",
    );
    site.kubectl("rollout status statefulset/laneway-coordinator");
    assert!(secrets() == before, "the secrets have changed");
    site.run("budget").says("$12.00");

    site.kubectl(&format!("delete pod {}", pods(0)[0]));
    until("it has gone on from its checkpoint", || pods(0).len() == 2);
    gate.open();
    let mut wait = Process::start(&mut site.command("wait r"));
    until("the batch ends", || {
        let is_live =
            |pod: &&Value| pod["status"]["containerStatuses"][0]["state"]["terminated"].is_null();
        assert!(
            site.objects("pods -l laneway-fleet")
                .iter()
                .filter(is_live)
                .count()
                <= 5
        );
        std::thread::sleep(std::time::Duration::from_millis(500));
        !wait.is_running()
    });
    wait.finish().exits(0);
    assert_eq!(site.endings("r l0"), ["lost", "succeeded"]);
    (1..20).for_each(|lane| assert_eq!(site.endings(&format!("r l{lane}")), ["succeeded"]));
    assert_eq!((0..20).flat_map(pods).collect::<BTreeSet<_>>().len(), 21);
    until("no pod is left", || {
        site.objects("jobs,pods -l laneway-fleet").is_empty()
    });
}

#[test]
#[ignore = "needs tests/cluster"]
fn the_chart_refuses_wrong_values_and_takes_keda_and_stores_of_the_user_s_own() {
    let site = Site::new();
    let render = |flags: &str| {
        site.shell(&format!(
            "helm template night {ROOT}/deploy/helm/laneway {flags}"
        ))
    };
    render("").exits(1).says("image");
    render("--set image=i,worker.slot=2").exits(1).says("slot");
    render("--set image=i,scaling.min=11")
        .exits(1)
        .says("scaling.min is above");
    let own = render(
        "--set image=i,scaling.mode=keda,blobs.url=s3://b/p,etcd.endpoints={https://e:2379},etcd.tlsSecret=mine,remote.enabled=false",
    );
    let own = own
        .exits(0)
        .says("kind: ScaledObject")
        .says("--only-mark")
        .says("--etcd=https://e:2379")
        .says("secretName: mine")
        .stdout;
    [
        "PersistentVolumeClaim",
        "night-laneway-etcd",
        "deployments/scale",
        "[jobs]",
    ]
    .into_iter()
    .for_each(|word| assert!(!own.contains(word), "{word}"));
}

fn until_it_waits_for(cloud: &Cloud, batch: &str, words: &str) {
    until(words, || {
        cloud
            .until_reason(&format!("{batch} x"), "provider")
            .contains(words)
    });
}

#[test]
#[ignore = "needs tests/cluster"]
fn a_pod_that_cannot_start_or_runs_out_of_memory_says_so() {
    let cloud = Cloud::new("kubernetes", 1);
    let mut batch = remote("echo $FROM_THE_TEMPLATE");
    cloud.configure(json!({ "image": "localhost/missing:1" }), json!({}));
    cloud.submit("unpulled", &batch.to_string());
    until_it_waits_for(&cloud, "unpulled", "localhost/missing:1");
    cloud.run("cancel unpulled").exits(0);

    let container =
        json!({ "name": "lane", "env": [{ "name": "FROM_THE_TEMPLATE", "value": "given" }] });
    cloud.configure(
        json!({ "pod": { "spec": { "containers": [container] } } }),
        json!({}),
    );
    cloud.submit("plain", &batch.to_string());
    batch["lanes"]["x"]["cpus"] = 500.into();
    cloud.submit("unscheduled", &batch.to_string());
    until_it_waits_for(&cloud, "unscheduled", "Insufficient cpu");
    cloud.run("cancel unscheduled").exits(0);
    cloud.run("wait plain").exits(0);
    assert_eq!(cloud.run("logs plain x").stdout, "given\n");

    runs_out_of_memory(&cloud);
}

#[test]
#[ignore = "needs tests/cluster"]
fn a_container_that_cannot_start_or_runs_out_of_memory_says_so() {
    let cloud = Cloud::new("docker", 1);
    let url = format!("unix://{}", cloud.path("podman.sock").display());
    cloud.configure(
        json!({ "image": "localhost/missing:1", "url": url }),
        json!({}),
    );
    cloud.submit("unpulled", &remote("true").to_string());
    until_it_waits_for(&cloud, "unpulled", "localhost/missing:1 cannot be pulled");
    cloud.configure(json!({ "url": url }), json!({}));
    cloud.run("wait unpulled").exits(0);
    runs_out_of_memory(&cloud);
}

fn runs_out_of_memory(cloud: &Cloud) {
    let mut batch = remote(HOG);
    batch["lanes"]["x"]["memory"] = "128MiB".into();
    cloud.submit("hog", &batch.to_string());
    cloud.run("wait hog").exits(1).says("ran out of memory");
    cloud.until_none_is_left();
}

/// The pod is confined as the chart's are, so it has no user namespaces.
#[test]
#[ignore = "needs tests/cluster"]
fn in_a_pod_the_real_agents_read_nothing_planted_and_a_push_fails() {
    let site = Site::in_the_cluster();
    let agents = std::path::PathBuf::from(std::env::var("LANEWAY_AGENTS").unwrap())
        .with_file_name("node_modules");
    let container = json!({
        "name": "worker", "image": crate::support::cluster::image(), "command": ["sleep", "infinity"],
        "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        "volumeMounts": [{ "name": "agents", "mountPath": "/opt/agents", "readOnly": true }],
    });
    let spec = json!({
        "containers": [container], "terminationGracePeriodSeconds": 0,
        "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
        "volumes": [{ "name": "agents", "hostPath": { "path": agents } }],
    });
    site.write(
        "pod.json",
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "w" }, "spec": spec })
            .to_string(),
    );
    until("the pod is made", || {
        site.shell("kubectl create -f pod.json").code == Some(0)
    });
    site.kubectl("wait --for=condition=Ready --timeout=100s pod/w");
    // The image has no Node.js, so the native programs are used.
    let link = "mkdir bin && ln -s /opt/agents/@anthropic-ai/claude-code-linux-*/claude $(find /opt/agents/@openai -type f -name codex) bin/";
    site.kubectl(&format!(
        "exec w -- sh -c '{link} && ! unshare --user true'"
    ));

    nothing_planted_is_read(
        &site.node_address().to_string(),
        "by Landlock",
        |arguments| {
            let settings = "PATH=/home/laneway/bin:/usr/local/bin:/usr/bin:/bin LANEWAY=laneway SHELL=/bin/bash";
            site.kubectl(&format!("exec -i w -- env {settings} sh -s {arguments} < {ROOT}/tests/support/planted.sh 2>&1"))
        },
    );
    site.kubectl("delete pod w");
}
