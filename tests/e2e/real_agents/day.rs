//! A day on real Gitea and real etcd, while leaders and workers are killed. Every fifth issue goes to the
//! real Claude Code, and the others to a script. `LANEWAY_DAY_ISSUES` sets their number.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{KEYS, fleet_on, set_up};
use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::gitea::Gitea;
use crate::support::person::{Person, on_gitea};
use crate::support::site::Site;
use crate::support::vendor::{Vendor, done, model, shell};
use crate::support::{ROOT, column, http, micro_dollars, until};

const OPEN_AT_ONCE: usize = 12;
const ROUNDS: usize = 3;
const KILL_EVERY: Duration = Duration::from_secs(12);

/// An issue, whose place in the order decides what happens to it.
#[derive(Default)]
struct Story {
    place: usize,
    number: u64,
    body: String,
    /// The trusted words that must reach its agent.
    words: Vec<String>,
    done: BTreeSet<&'static str>,
    was_stuck: bool,
}

impl Story {
    fn is_given_up(&self) -> bool {
        self.place % 10 == 3
    }

    /// True the first time.
    fn once(&mut self, deed: &'static str) -> bool {
        self.done.insert(deed)
    }

    fn new_word(&mut self) -> String {
        self.words
            .push(format!("WORD-{}{:02}", self.number, self.words.len()));
        self.words.last().unwrap().clone()
    }
}

struct Day {
    fleet: Fleet,
    gitea: Gitea,
    person: Person,
    /// The heads that have a check, and when a flaky one is run again.
    checked: BTreeMap<String, Option<Instant>>,
    echoed: BTreeSet<String>,
}

/// Gives Claude Code all that its user has said, and then lets it stop.
fn vendor() -> Vendor {
    Vendor::start(|call| {
        let body = call.body();
        let of_the_user = body["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["role"] == "user");
        let blocks = Vec::from_iter(of_the_user.flat_map(|it| match &it["content"] {
            Value::Array(blocks) => blocks.clone(),
            text => vec![json!({ "text": text })],
        }));
        let texts = blocks.iter().filter_map(|it| it["text"].as_str());
        let heard =
            Vec::from_iter(texts.filter(|text| !text.starts_with("<system-reminder>"))).join("\n");
        let is_news = |block: &&Value| {
            block["text"]
                .as_str()
                .is_none_or(|text| !text.starts_with("<system-reminder>"))
        };

        match blocks.iter().rfind(is_news) {
            Some(last) if last["type"] == "tool_result" => done(),
            _ => shell(&format!(
                "export HEARD=$(mktemp); cat > $HEARD <<'THE-END'\n{heard}\nTHE-END\nsh {ROOT}/tests/support/talker.sh"
            )),
        }
    })
}

fn install_the_agent(site: &mut Site) {
    let real = std::env::var("LANEWAY_AGENTS").unwrap();
    let script = format!(
        r#"[ -n "$LANEWAY_LANE" ] && [ ! -e $SITE/real-$LANEWAY_LANE ] || exec {real}/claude "$@"
export HEARD=$CLAUDE_CONFIG_DIR/projects/p/d1f51172-2c68-442e-ab28-5630ae5ab18f.jsonl
mkdir -p $CLAUDE_CONFIG_DIR/projects/p
{{ cat; echo; }} >> $HEARD
sleep 0.5
sh {ROOT}/tests/support/talker.sh
cat {ROOT}/tests/captures/claude-ok.jsonl"#
    );
    site.script("bin/claude", &script);
    site.put_first_on_the_path("bin");
}

impl Day {
    fn open(&self, place: usize, before: Option<&Story>) -> Story {
        let mut body = format!("WORD-{place}\n\n");
        match place % 10 {
            2 | 7 => body += &format!("Depends on #{}", before.unwrap().number),
            5 => body += "ASK-FIRST",
            4 | 6 | 9 => body += "CLASH",
            _ => {}
        }
        let number = self.person.open_issue(&body);
        if place % 5 == place / 5 % 5 {
            self.fleet.write(&format!("real-{number}"), "");
        }
        self.person.label(number, "laneway");

        // The first text of an issue that is edited may be gone before its lane starts.
        let words = Vec::from_iter((place % 10 != 8).then(|| format!("WORD-{place}")));
        Story {
            place,
            number,
            body,
            words,
            ..Story::default()
        }
    }

    /// Laneway's comments there, each of which the bot answers.
    fn posts_on(&mut self, on: &Value) -> String {
        let all = self
            .person
            .call(&format!("GET issues/{on}/comments"), Value::Null);
        let own = Vec::from_iter(
            all.as_array()
                .unwrap()
                .iter()
                .filter(|it| it["user"]["login"] == "bot"),
        );
        for _ in own
            .iter()
            .filter(|it| self.echoed.insert(it["id"].to_string()))
        {
            let line = format!("POST /repos/admin/shop/issues/{on}/comments?sudo=echo-bot");
            self.gitea.call(
                "ADMIN",
                &line,
                json!({ "body": "Thanks, and please look again." }),
            );
        }
        String::from_iter(own.iter().map(|it| it["body"].as_str().unwrap()))
    }

    /// Returns true once the issue is closed.
    fn go_on_with(&mut self, story: &mut Story, pulls: &[Value]) -> bool {
        let posts = self.posts_on(&story.number.into());
        let has_begun = ["at work", "waits for review", "asks:"]
            .iter()
            .any(|words| posts.contains(words));
        let person = self.person.clone();

        if has_begun && story.once("outsider") {
            person.outsider().comment(story.number, "WORD-666");
        }
        if has_begun && story.is_given_up() {
            person.edit(story.number, json!({ "state": "closed" }));
            return true;
        }
        if has_begun && story.place % 10 == 8 && story.once("edit") {
            story.body = story.new_word();
            person.edit(story.number, json!({ "body": story.body }));
            person.comment(
                story.number,
                &format!("See the new text. {}", story.new_word()),
            );
        }
        if posts.contains("Which way?") && story.once("answer") {
            person.comment(story.number, &format!("THE-ANSWER {}", story.new_word()));
        }

        let is_stuck = posts.contains("has had 3 more turns");
        if is_stuck && !std::mem::replace(&mut story.was_stuck, true) {
            person.comment(story.number, "Please go on.");
        }
        story.was_stuck &= is_stuck;

        let sign = format!("/{} -->", story.number);
        let pull = pulls
            .iter()
            .find(|pull| pull["body"].as_str().unwrap().contains(&sign));
        pull.is_some_and(|pull| self.review(story, pull))
    }

    /// Returns true once it is merged.
    fn review(&mut self, story: &mut Story, pull: &Value) -> bool {
        let (person, file) = (self.person.clone(), format!("issue-{}.txt", story.number));
        let head = pull["head"]["sha"].as_str().unwrap();
        self.posts_on(&pull["number"]);

        match self.checked.get(head) {
            None if story.place % 10 == 1 && story.once("flake") => {
                person.check(pull, "failure", "a runner was lost");
                self.checked
                    .insert(head.into(), Some(Instant::now() + Duration::from_secs(4)));
                return false;
            }
            Some(Some(again)) if Instant::now() < *again => return false,
            None | Some(Some(_)) => {
                person.check(pull, "success", "");
                self.checked.insert(head.into(), None);
            }
            Some(None) => {}
        }
        if story.place.is_multiple_of(4) && story.once("object") {
            person.object(pull, &story.new_word(), (&file, &story.new_word()));
            person.outsider().comment(&pull["number"], "WORD-666");
        }

        // The reviewer merges what has all that was asked for, once what it is stacked on is in.
        let (_, text) = http::fetch(
            &format!("{}/raw/{file}?ref={head}", person.api),
            &person.token,
            None,
        );
        let is_whole = story
            .words
            .iter()
            .all(|word| text.lines().any(|line| line == word));
        let merge = json!({ "Do": "squash", "head_commit_id": head });
        let url = format!("{}/pulls/{}/merge", person.api, pull["number"]);
        is_whole
            && pull["base"]["ref"] == "main"
            && !story.once("look")
            && http::try_to_call("POST", &url, &person.token, merge).is_ok()
    }

    fn kill(&mut self, kills: usize) {
        if kills.is_multiple_of(2) {
            let leader = self.fleet.leader();
            self.fleet.site.set("ONE", KEYS[0]);
            self.fleet.site.set("TWO", KEYS[1]);
            self.fleet.start_coordinator(leader, "");
            self.fleet
                .site
                .env
                .retain(|(_, value)| !KEYS.contains(&&**value));
        } else {
            let at = kills / 2 % 2;
            self.fleet.workers[at].kill();
            self.fleet.workers[at] = self.fleet.spawn_worker(&format!("w{at}"), "--slots 2");
        }
    }

    fn judge(&self, stories: &[Story]) {
        let Self { fleet, person, .. } = self;
        let pulls = person.all("pulls?state=all&limit=50");
        person.files(fleet);
        let marks = |on: &Value| {
            let mut all = column(
                &person.call(&format!("GET issues/{on}/comments"), Value::Null),
                "body",
            );
            all.retain(|body| body.starts_with("<!-- laneway"));
            let names = Vec::from_iter(
                all.iter()
                    .map(|body| Vec::from_iter(body.split(' ').take(4)).join(" ")),
            );
            assert_eq!(
                BTreeSet::from_iter(&names).len(),
                names.len(),
                "a comment is doubled: {all:?}"
            );
            all
        };

        for story in stories {
            let sign = format!("/{} -->", story.number);
            let own = Vec::from_iter(
                pulls
                    .iter()
                    .filter(|it| it["body"].as_str().unwrap().contains(&sign)),
            );
            let heard = fleet.read(&format!("fresh/issue-{}.txt", story.number));
            let posts = marks(&story.number.into()).concat();
            assert!(
                own.len() <= 1 && own.iter().all(|it| it["state"] == "closed"),
                "{own:?}"
            );
            if story.is_given_up() {
                assert!(
                    heard.is_empty() && posts.contains("cancelled, since its issue was closed"),
                    "{posts}"
                );
                continue;
            }

            assert!(
                own[0]["merged"] == true && posts.contains("is merged"),
                "{posts}"
            );
            let mut words = Vec::from_iter(heard.lines());
            words.retain(|word| story.place % 10 != 8 || *word != format!("WORD-{}", story.place));
            words.sort_unstable();
            let mut expected = story.words.clone();
            expected.sort_unstable();
            assert_eq!(words, expected, "issue {}", story.number);
            assert!(
                marks(&own[0]["number"]).len() <= (1 + ROUNDS) * (story.words.len() + 1),
                "a quarrel with the bot"
            );
        }

        let clashes = stories.iter().filter(|story| story.body.contains("CLASH"));
        let mut lines = Vec::from_iter(
            fleet
                .read("fresh/shared.txt")
                .lines()
                .skip(1)
                .map(|it| it.parse::<u64>().unwrap()),
        );
        lines.sort_unstable();
        assert_eq!(lines, Vec::from_iter(clashes.map(|story| story.number)));
    }
}

impl Drop for Day {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let report = self.fleet.run("report b");
            eprintln!("{}", report.stdout);
        }
    }
}

#[test]
#[ignore = "needs the agents"]
fn a_day_of_issues_is_seen_through_while_leaders_and_workers_are_killed() {
    let issues = std::env::var("LANEWAY_DAY_ISSUES").map_or(20, |it| it.parse().unwrap());
    // Each attempt that is lost with its worker is charged a dollar.
    let cap = issues as u64;
    let mut site = set_up(Site::with_remote());
    let (gitea, person) = on_gitea(&mut site);
    gitea.let_the_outsider_read();
    gitea.call("ADMIN", "POST /admin/users", json!({ "username": "echo-bot", "email": "echo@example.com", "password": "made-up-password", "must_change_password": false }));
    gitea.call(
        "ADMIN",
        "PUT /repos/admin/shop/collaborators/echo-bot",
        json!({ "permission": "read" }),
    );
    person.make_label("laneway");
    install_the_agent(&mut site);

    let vendor = vendor();
    site.write("more.yaml", "settings: { checks_grace: 2s }");
    let mut fleet = fleet_on(site, Some(Etcd::start(1)), &vendor, "claude", "api");
    (0..2).for_each(|at| fleet.add_worker(&format!("w{at}"), "--slots 2"));
    let source = json!({ "label": "laneway", "poll": "1s", "trust": ["writers", "echo-bot"], "rounds": ROUNDS });
    let defaults = json!({ "model": model("claude"), "isolate": "none", "land": "pr", "verify": "! grep '^<<<' shared.txt", "cost": { "max": 15 } });
    fleet.submit(
        "b",
        &format!(
            "{}\nsource: {source}\nbudget: {{ day_usd: {cap} }}\ndefaults: {defaults}",
            person.repo
        ),
    );

    let mut day = Day {
        fleet,
        gitea,
        person,
        checked: BTreeMap::new(),
        echoed: BTreeSet::new(),
    };
    let (mut stories, mut open) = (Vec::<Story>::new(), BTreeSet::new());
    let (began, mut kills) = (Instant::now(), 0);
    while stories.len() < issues || !open.is_empty() {
        while stories.len() < issues && open.len() < OPEN_AT_ONCE {
            open.insert(stories.len());
            stories.push(day.open(stories.len(), stories.last()));
        }

        let before = open.len();
        until(
            &format!("one of the issues in the places {open:?} is closed"),
            || {
                if began.elapsed() > KILL_EVERY * (kills as u32 + 1) {
                    day.kill(kills);
                    kills += 1;
                }
                std::thread::sleep(Duration::from_millis(500));
                let pulls = day.person.all("pulls?state=open&limit=50");
                open.retain(|&place| !day.go_on_with(&mut stories[place], &pulls));
                open.len() < before
            },
        );
    }

    until("the batch is idle", || {
        let status = day.fleet.json("status b");
        status["source"]["idle"] == true && status["source"]["open_pull_requests"] == 0
    });
    day.judge(&stories);
    let cost = micro_dollars(&day.fleet.json("status b")["cost_usd"]);
    assert!(
        0 < vendor.bill() && vendor.bill() <= cost && cost <= cap * 1_000_000,
        "{} and {cost}",
        vendor.bill()
    );
    eprintln!(
        "{issues} issues took {:?}, with {kills} kills and {} calls; the bill is {}, and the ledger {cost}",
        began.elapsed(),
        vendor.count(),
        vendor.bill()
    );
}
