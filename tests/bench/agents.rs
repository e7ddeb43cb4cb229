//! What the relay adds to a call, and the memory that a worker takes for its agents.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::json;

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::vendor::{Say, Vendor, done, model};
use crate::support::{alike, until};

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

/// Milliseconds to the first event, and to the last.
fn call(stream: &mut BufReader<TcpStream>, key: &str, body: &str) -> [f64; 2] {
    let request = format!(
        "POST /v1/messages HTTP/1.1\r\nhost: x\r\nx-api-key: {key}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let started = Instant::now();
    stream.get_mut().write_all(request.as_bytes()).unwrap();
    let mut reach = |wanted: &str| {
        stream
            .lines()
            .find(|line| line.as_ref().unwrap() == wanted)
            .unwrap()
            .unwrap();
        started.elapsed().as_secs_f64() * 1000.0
    };
    let times = [reach("event: message_start"), reach("event: message_stop")];
    reach("0");
    reach("");
    times
}

/// Calls go in turn straight to the stand-in, and through the relay of a lane under a cap.
pub fn relay() {
    let vendor = Vendor::scripted([done()]);
    let fleet = fleet(
        &vendor,
        Site::new(),
        "echo $ANTHROPIC_BASE_URL $ANTHROPIC_API_KEY > $SITE/pass; sleep 1000",
        1,
    );
    until("the lane runs", || fleet.read("pass").ends_with('\n'));
    let pass = fleet.read("pass");
    let (url, token) = pass.trim().split_once(' ').unwrap();
    let mut streams = [&*vendor.url, url]
        .map(|url| BufReader::new(TcpStream::connect(url.trim_start_matches("http://")).unwrap()));
    streams
        .iter()
        .for_each(|stream| stream.get_ref().set_nodelay(true).unwrap());
    for kilobytes in [50, 500] {
        let body = request(kilobytes);
        let pairs: Vec<_> = (0..1000)
            .map(|_| streams.each_mut().map(|stream| call(stream, token, &body)))
            .collect();
        for (event, name) in ["first", "last"].into_iter().enumerate() {
            let mut added: Vec<f64> = pairs
                .iter()
                .map(|[direct, relayed]| relayed[event] - direct[event])
                .collect();
            added.sort_by(f64::total_cmp);
            println!(
                "  {kilobytes} KB, to the {name} event: {:.2} ms more at the median, {:.2} at the 99th percentile",
                added[500], added[990]
            );
        }
    }
}

/// 100 agents each make ten calls of 200 KB and print 1 MB, and then all have a call open at once.
pub fn streams() {
    let site = Site::with("request", &request(200));
    site.write("last", request(200).replace("some", "last"));
    let gate = site.path("gate");
    let vendor = Vendor::start(move |call| {
        if call.text.contains("last") {
            Say::Stall(gate.clone())
        } else {
            done()
        }
    });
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
    let peak = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix("VmHWM:")?
                    .trim()
                    .strip_suffix(" kB")?
                    .parse::<u32>()
                    .ok()
            })
            .unwrap()
            / 1024
    };
    println!(
        "  peak resident memory: the worker {} MB, its watchdog {} MB",
        peak(fleet.workers[0].pid()),
        peak(fleet.process(" watchdog"))
    );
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
