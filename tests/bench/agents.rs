//! What the relay adds to a call, and the memory that a worker takes for its agents.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::vendor::{Say, Vendor, done, model};
use crate::support::{alike, made_up_agent, until};

fn fleet(vendor: &Vendor, mut site: Site, script: &str, lanes: usize) -> Fleet {
    site.fake_agent("claude", script);
    site.set("ANTHROPIC_API_KEY", "made-up-key");
    site.set("ANTHROPIC_BASE_URL", &vendor.url);
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "--slots 100");
    fleet.submit(
        "b",
        &format!(
            "budget: {{ usd: 1000 }}\n{}",
            alike(lanes, "agent: claude, isolate: none, prompt: x")
        ),
    );
    fleet
}

/// A conversation of about this size.
fn request(kilobytes: usize) -> String {
    let messages: Vec<_> = (0..kilobytes)
        .map(|n| json!({ "role": "user", "content": format!("{n} {}", "some \"words\"\n".repeat(60)) }))
        .collect();
    json!({ "model": model("claude"), "stream": true, "max_tokens": 128_000, "messages": messages })
        .to_string()
}

/// The path and the body of a call of about this size.
fn call_in(protocol: &str, kilobytes: usize) -> (&'static str, String) {
    let mut body: Value = serde_json::from_str(&request(kilobytes)).unwrap();
    let messages = body["messages"].clone();
    let path = match protocol {
        "anthropic" => "/v1/messages",
        "chat" => "/v1/chat/completions",
        "responses" => {
            body = json!({ "model": model("codex"), "stream": true, "input": messages });
            "/v1/responses"
        }
        _ => {
            let part = |it: &Value| json!({ "role": "user", "parts": [{ "text": it["content"] }] });
            body = json!({ "contents": Vec::from_iter(messages.as_array().unwrap().iter().map(part)) });
            "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse"
        }
    };
    (path, body.to_string())
}

/// Milliseconds to the first event, and to the end of the reply.
fn call(stream: &mut BufReader<TcpStream>, key: &str, (path, body): &(&str, String)) -> [f64; 2] {
    let request = format!(
        "POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: {key}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let started = Instant::now();
    stream.get_mut().write_all(request.as_bytes()).unwrap();
    let mut reach = |is_it: fn(&str) -> bool| {
        stream
            .lines()
            .map(Result::unwrap)
            .find(|line| is_it(line))
            .unwrap();
        started.elapsed().as_secs_f64() * 1000.0
    };
    let times = [
        reach(|line| line.starts_with("data:")),
        reach(|line| line == "0"),
    ];
    reach(str::is_empty);
    times
}

/// Lanes of an agent of the fleet file, under a cap.
fn fleet_of(agent: Value, vendor: &Vendor, site: Site, lanes: usize) -> Fleet {
    site.write("key", "made-up-key");
    let mut fleet = Fleet::on(site, None, 1, "--lease-ttl 60s");
    let account =
        json!({ "kind": "api", "agent": "mine", "key": { "file": "key" }, "base_url": vendor.url });
    fleet.apply(
        &json!({ "agents": { "mine": agent }, "accounts": { "team": account } }).to_string(),
    );
    fleet.add_worker("w", "--slots 100");
    let lanes = alike(lanes, "agent: mine, isolate: none, prompt: BUSY and last");
    fleet.submit("b", &format!("budget: {{ usd: 1000 }}\n{lanes}"));
    fleet
}

/// In each protocol, calls go in turn straight to the stand-in, and through the relay of a lane under a cap.
pub fn relay() {
    for protocol in ["anthropic", "responses", "chat", "gemini"] {
        let vendor = Vendor::scripted([done()]);
        let script = "echo $PASS > $SITE/pass; sleep 1000";
        let agent = json!({ "command": ["sh", "-c", script], "protocol": protocol, "env": { "PASS": "${{ url }} ${{ key }}" } });
        let fleet = fleet_of(agent, &vendor, Site::new(), 1);
        until("the lane runs", || fleet.read("pass").ends_with('\n'));
        let pass = fleet.read("pass");
        let (url, token) = pass.trim().split_once(' ').unwrap();
        let mut streams = [&*vendor.url, url].map(|url| {
            let stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
            stream.set_nodelay(true).unwrap();
            BufReader::new(stream)
        });

        for kilobytes in [50, 500] {
            let request = call_in(protocol, kilobytes);
            let pairs = Vec::from_iter((0..1000).map(|_| {
                streams
                    .each_mut()
                    .map(|stream| call(stream, token, &request))
            }));
            for (event, name) in ["first", "last"].into_iter().enumerate() {
                let mut added = Vec::from_iter(
                    pairs
                        .iter()
                        .map(|[direct, relayed]| relayed[event] - direct[event]),
                );
                added.sort_by(f64::total_cmp);
                println!(
                    "  {protocol}, {kilobytes} KB, to the {name} event: {:.2} ms more at the median, {:.2} at the 99th percentile",
                    added[500], added[990]
                );
            }
        }
    }
}

/// A field of a process's file in `/proc`, in MB.
fn megabytes(pid: u32, file: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    value.unwrap().parse::<f64>().unwrap() / 1024.0
}

fn print_peaks(fleet: &Fleet) {
    let [worker, watchdog] = [fleet.workers[0].pid(), fleet.process(" watchdog")]
        .map(|pid| megabytes(pid, "status", "VmHWM:"));
    println!("  peak resident memory: the worker {worker:.0} MB, its watchdog {watchdog:.0} MB");
}

/// The last call of each agent waits for the site's gate.
fn stalling_vendor(site: &Site) -> Vendor {
    let gate = site.path("gate");
    Vendor::start(move |call| {
        if call.text.contains("last") {
            Say::Stall(gate.clone())
        } else {
            done()
        }
    })
}

/// As [`streams`], with agents of the Agent Client Protocol. Each has a client process beside it.
pub fn acp_streams() {
    let site = Site::new();
    let vendor = stalling_vendor(&site);
    let fleet = fleet_of(made_up_agent(), &vendor, site, 100);
    until("all have a call open", || vendor.count() == 1100);

    let clients = fleet
        .processes()
        .into_iter()
        .filter(|(_, words)| words.contains(" acp-client "));
    let shares = Vec::from_iter(clients.map(|(pid, _)| megabytes(pid, "smaps_rollup", "Pss:")));
    println!(
        "  {} clients, each with its share of the program: {:.0} MB together",
        shares.len(),
        shares.iter().sum::<f64>()
    );
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    print_peaks(&fleet);
}

/// 100 agents each make ten calls of 200 KB and print 1 MB, and then all have a call open at once.
pub fn streams() {
    let site = Site::with("request", &request(200));
    site.write("last", request(200).replace("some", "last"));
    let vendor = stalling_vendor(&site);
    let script = r#"replay ok | head -2
        for n in 1 2 3 4 5 6 7 8 9 10; do
            call @$SITE/request > /dev/null
            printf '{"type":"user","x":"'; head -c 100000 /dev/zero | tr '\0' x; echo '"}'
        done
        call @$SITE/last > /dev/null; replay ok | tail -1"#;
    let fleet = fleet(&vendor, site, script, 100);
    until("all have a call open", || vendor.count() == 1100);
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    print_peaks(&fleet);
}

/// A chain of lanes that each run `true` once, and the same with four more steps. The difference
/// gives a step's cost.
pub fn isolation() {
    const LANES: usize = 100;
    let mut site = Site::with("work/.keep", "");
    site.use_cargo();
    site.script("broken/bwrap", "exit 1");
    let milliseconds = |settings: &str, fields: &str| {
        site.write(
            "work/b.yaml",
            alike(LANES, &format!("run: [/bin/true], {fields}")),
        );
        let took = crate::measure::time(
            &site,
            &format!("{settings} $LANEWAY run work/b.yaml --slots 1 --new"),
        );
        took.as_secs_f64() * 1000.0 / LANES as f64
    };
    let steps =
        "done_if: [/bin/false], setup: [/bin/true], verify: [/bin/true], after: [/bin/true]";
    for (name, settings) in [("bubblewrap", ""), ("Landlock", "PATH=$SITE/broken:$PATH")] {
        let added = |more: &str| {
            milliseconds(settings, &format!("isolate: auto, {more}"))
                - milliseconds(settings, &format!("isolate: none, {more}"))
        };
        let (lanes, further) = (0..crate::ROUNDS)
            .map(|_| (added(""), added(steps)))
            .map(|(one, five)| (one, (five - one) / 4.0))
            .unzip();
        println!(
            "  {name} adds to a lane of one step: {} ms; to each further step: {} ms",
            crate::spread(lanes),
            crate::spread(further)
        );
    }
}
