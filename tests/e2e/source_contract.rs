//! One contract for an open batch, on real Gitea and on the stand-in for GitHub. The forge's own records
//! and the agent's prompts are the judge.

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::person::{Person, on_gitea, on_github};
use crate::support::remote::OBEYS;
use crate::support::site::Site;
use crate::support::{column, until};

fn open_batch(person: &Person, label: &str, fields: &str) -> String {
    person.make_label(label);
    format!(
        "{}\nsource: {{ label: {label}, poll: 300ms }}\ndefaults: {{ agent: claude, isolate: none, verify: test -e shared.txt, {fields} }}",
        person.repo
    )
}

fn fleet(mut site: Site, person: &Person) -> Fleet {
    site.agent_in_a_repo(OBEYS);
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.apply("settings: { checks_grace: 0s }");
    fleet.add_worker("w", "--slots 2");
    fleet.submit("b", &open_batch(person, "laneway", "land: pr"));
    fleet
}

fn heard(fleet: &Fleet, lane: u64, words: &str) -> usize {
    fleet
        .read(&format!("prompts-{lane}"))
        .matches(words)
        .count()
}

fn turns(fleet: &Fleet, lane: u64) -> usize {
    fleet.read(&format!("turns-{lane}")).lines().count()
}

/// Waits until a poll has begun since, and has left nothing to do.
#[track_caller]
fn until_idle(fleet: &Fleet) {
    let mut polls = Vec::new();
    until("the batch is idle", || {
        let source = fleet.json("status b")["source"].take();
        polls.push(source["polled_at"].clone());
        polls.dedup();
        polls.len() > 2 && source["idle"] == true
    });
}

/// A forge tells the time to the second.
fn until_the_next_second() {
    let now = jiff::Timestamp::now().as_second();
    until("the clock has moved on", || {
        jiff::Timestamp::now().as_second() > now
    });
}

fn read_again(person: &Person, pull: &Value) -> Value {
    person.call(&format!("GET pulls/{}", pull["number"]), Value::Null)
}

fn push(fleet: &Fleet, person: &Person, script: &str) {
    person.files(fleet);
    let commit = "git add -A && git -c user.name=P -c user.email=p@example.com commit -qm Push";
    fleet
        .shell(&format!("cd fresh && {script} && {commit} && git push -q"))
        .exits(0);
}

fn a_pull_request_is_seen_through_review(fleet: &Fleet, person: &Person) {
    let issue = person.open_issue("DO echo one > a.txt\n\n<!-- HIDDEN -->");
    person.comment(issue, "EARLY");
    person.outsider().comment(issue, "UNTRUSTED");
    person.label(issue, "laneway");
    let lane = &issue.to_string();
    let pull = person.pull(lane);
    person.until_posted(issue, "status", "waits for review");

    // One review is one turn, and its answer comes once the work is pushed.
    person.outsider().comment(&pull["number"], "UNTRUSTED");
    person.object(&pull, "Not yet.", ("a.txt", "DO echo two > a.txt"));
    let second = person.pull_of(lane, &pull["head"]["sha"]);
    let head = second["head"]["sha"].as_str().unwrap();
    person.until_posted(&pull["number"], "answer", &head[..12]);
    assert_eq!(
        [
            turns(fleet, issue),
            heard(fleet, issue, "reviewer wrote on a.txt:1")
        ],
        [2, 1]
    );

    // What is said in one thread is answered there, and a turn that changes nothing pushes nothing.
    person.object(
        &pull,
        "",
        ("a.txt", "Why two?\nDO ends not_needed 'Two is right'"),
    );
    until("the thread is answered", || {
        person
            .on_lines(&pull)
            .iter()
            .any(|it| it.starts_with("<!-- laneway answer"))
    });
    let answer = person.on_lines(&pull).pop().unwrap();
    assert!(
        answer.contains("Two is right") && answer.contains("Nothing was changed"),
        "{answer}"
    );
    assert_eq!(read_again(person, &pull)["head"]["sha"], head);

    person.check(&second, "failure", "W0511 left a note");
    let third = person.pull_of(lane, &second["head"]["sha"]);
    push(fleet, person, "echo other > a.txt");
    person.pull_of(lane, &third["head"]["sha"]);
    until_idle(fleet);

    person.review(&pull, person.approval);
    until_idle(fleet);
    person.merge(&pull["number"]);
    person.until_posted(issue, "status", "is merged");
    assert_eq!(person.files(fleet), "a.txt mended.txt shared.txt");
    assert_eq!(fleet.read("fresh/a.txt"), "settled\n");
    assert_eq!(
        [
            "EARLY",
            "Not yet.",
            "Why two?",
            "W0511",
            "UNTRUSTED",
            "HIDDEN"
        ]
        .map(|words| heard(fleet, issue, words)),
        [1, 1, 1, 1, 0, 0]
    );
    assert_eq!(
        [
            turns(fleet, issue),
            person.posts(issue, "status").len(),
            person.posts(&pull["number"], "answer").len()
        ],
        [5, 1, 1]
    );
}

fn a_question_is_answered_and_other_endings_are_told(fleet: &Fleet, person: &Person) {
    let asks = person.ask_for("DO ends needs_human 'Which colour, @all?'");
    person.until_posted(asks, "question", "Which colour");
    person.outsider().comment(asks, "DO touch red");
    until_idle(fleet);
    assert_eq!(turns(fleet, asks), 1);
    person.comment(asks, "DO touch blue");
    person.merge(&person.pull(&asks.to_string())["number"]);
    assert_eq!(person.files(fleet), "a.txt blue mended.txt shared.txt");

    let moot = person.ask_for("DO ends not_needed 'It is there already'");
    person.until_posted(moot, "not_needed", "It is there already");

    // An issue on which an agent is blocked needs no label, but it must be trusted.
    let needed = person.open_issue("DO touch needed");
    let strange = person.outsider().open_issue("DO touch strange");
    let blocked = person.ask_for(&format!(
        "DO ends blocked Wait '\"{needed}\", \"{strange}\"'"
    ));
    person.merge(&person.pull(&needed.to_string())["number"]);
    person.until_posted(
        blocked,
        "status",
        &format!("needs #{strange}, which is left out"),
    );
    assert_eq!([turns(fleet, blocked), turns(fleet, strange)], [1, 0]);
}

fn an_issue_is_closed_and_reopened(fleet: &Fleet, person: &Person) {
    let issue = person.ask_for("DO touch closed");
    let first = person.pull(&issue.to_string());
    person.edit(issue, json!({ "state": "closed" }));
    until("its pull request is closed", || {
        read_again(person, &first)["state"] == "closed"
    });
    person.until_posted(issue, "status", "cancelled, since its issue was closed");

    person.edit(issue, json!({ "state": "open" }));
    let lane = format!("{issue}.2");
    let second = person.pull(&lane);
    assert_ne!(first["number"], second["number"]);

    // A pull request that a person has closed is not opened again, whatever is said.
    person.until_posted(issue, "status", "waits for review");
    person.call(
        &format!("PATCH pulls/{}", second["number"]),
        json!({ "state": "closed" }),
    );
    person.until_posted(issue, "status", "its pull request was closed");
    person.comment(issue, "/laneway retry");
    until("it has tried", || {
        fleet.endings(&format!("b {lane}")).len() == 2
    });
    until_idle(fleet);
    assert_eq!(person.pull(&lane)["number"], second["number"]);
    assert_eq!(read_again(person, &second)["state"], "closed");
    assert_eq!(person.posts(issue, "status").len(), 1);

    person.call(
        &format!("PATCH pulls/{}", second["number"]),
        json!({ "state": "open" }),
    );
    person.comment(&second["number"], "/laneway retry");
    person.until_posted(issue, "status", "waits for review");

    // An outsider cannot have their issue worked again by reopening it.
    let outsider = person.outsider();
    let strange = outsider.open_issue("DO touch strange");
    person.label(strange, "laneway");
    let pull = person.pull(&strange.to_string());
    until_the_next_second();
    outsider.edit(strange, json!({ "state": "closed" }));
    until("its pull request is closed", || {
        read_again(person, &pull)["state"] == "closed"
    });
    outsider.edit(strange, json!({ "state": "open" }));
    until_idle(fleet);
    fleet
        .run("status b")
        .says(&format!("#{strange} is left out"));

    let regretted = person.open_issue("DO touch regretted");
    person.comment(regretted, "/laneway cancel");
    person.label(regretted, "laneway");
    person.until_posted(regretted, "status", "cancelled");
    assert_eq!(turns(fleet, regretted), 0);
}

fn a_stack_follows_its_parent(fleet: &Fleet, person: &Person) {
    let parent = person.ask_for("DO echo one > parent");
    let child = person.ask_for(&format!("DO cp parent child\n\nDepends on #{parent}"));
    let [below, above] = [parent, child].map(|issue| person.pull(&issue.to_string()));
    assert_eq!(above["base"]["ref"], below["head"]["ref"]);

    person.comment(&below["number"], "DO echo two > parent");
    person.pull_of(&child.to_string(), &above["head"]["sha"]);
    until_idle(fleet);
    person.merge(&below["number"]);
    until("the child is retargeted", || {
        read_again(person, &above)["base"]["ref"] == "main"
    });
    until_idle(fleet);

    person.merge(&above["number"]);
    person.until_posted(child, "status", "is merged");
    person.files(fleet);
    assert_eq!(
        fleet.read("fresh/parent") + &fleet.read("fresh/child"),
        "two\none\n"
    );
    assert_eq!([turns(fleet, parent), turns(fleet, child)], [2, 1]);
}

fn a_child_waits_while_its_parent_is_in_conflict(fleet: &Fleet, person: &Person) {
    fleet.apply("settings: { checks_grace: 1h }");
    let parent = person.ask_for("DO echo mine > base");
    let below = person.pull(&parent.to_string());
    push(fleet, person, "echo theirs > base");
    let child = person.ask_for(&format!("DO cp base copy\n\nDepends on #{parent}"));
    person.until_posted(child, "status", "parked");
    fleet.until_reason(&format!("b {child}"), "parent_unmerged");

    fleet.apply("settings: { checks_grace: 0s }");
    person.pull_of(&parent.to_string(), &below["head"]["sha"]);
    person.merge(&below["number"]);
    person.merge(&person.pull(&child.to_string())["number"]);
    person.files(fleet);
    assert_eq!(fleet.read("fresh/copy"), "settled\n");
}

/// The child is merged into its parent's branch, and the parent is then turned down.
fn rejected_work_rides_on_no_other_pull_request(fleet: &Fleet, person: &Person) {
    let parent = person.ask_for("DO touch rejected");
    let child = person.ask_for(&format!("DO touch middle\n\nDepends on #{parent}"));
    let [below, middle] = [parent, child].map(|issue| person.pull(&issue.to_string()));
    until_idle(fleet);
    person.merge(&middle["number"]);
    person.until_posted(child, "status", "reaches the base only with that branch");

    // Here it is the lane's next attempt that finds the merge, and not a poll.
    let busy = person.ask_for(&format!("DO touch busy\n\nDepends on #{parent}"));
    let pull = person.pull(&busy.to_string());
    let (path, body) = (
        format!("POST issues/{}/comments", pull["number"]),
        "DO sleep 600",
    );
    person.call(&path, json!({ "body": body }));
    until("the comment is heard", || heard(fleet, busy, body) == 1);
    person.merge(&pull["number"]);
    person.until_posted(busy, "status", "reaches the base only with that branch");

    let last = person.ask_for(&format!("DO touch last\n\nDepends on #{child}"));
    assert_eq!(
        person.pull(&last.to_string())["base"]["ref"],
        below["head"]["ref"]
    );
    person.call(
        &format!("PATCH pulls/{}", below["number"]),
        json!({ "state": "closed" }),
    );
    person.until_posted(last, "status", "whose pull request was closed");
}

fn an_edited_comment_is_heard_and_a_merge_in_mid_turn_says_what_it_lacks(
    fleet: &Fleet,
    person: &Person,
) {
    let issue = person.ask_for("DO echo none > style");
    let pull = person.pull(&issue.to_string());
    let comment = person.call(
        &format!("POST issues/{}/comments", pull["number"]),
        json!({ "body": "DO echo tabs > style" }),
    );
    person.until_posted(&pull["number"], "answer", "is now at");
    let on_the_issue = person.call(
        &format!("POST issues/{issue}/comments"),
        json!({ "body": "/laneway cancle" }),
    );

    // What has changed a moment ago is read again in any case, so each edit comes after that.
    let edit = |comment: &Value, body: &str| {
        until_idle(fleet);
        (0..3).for_each(|_| until_the_next_second());
        until_idle(fleet);
        let path = format!("PATCH issues/comments/{}", comment["id"]);
        person.call(&path, json!({ "body": body }));
        until("the edit is heard", || heard(fleet, issue, body) == 1);
    };
    edit(&on_the_issue, "DO echo both > style");
    edit(&comment, "DO echo spaces > style; sleep 600");
    person.merge(&pull["number"]);
    person.until_posted(
        &pull["number"],
        "answer",
        "its unfinished work is in the branch",
    );
    assert_eq!(turns(fleet, issue), 4);
}

fn only_trusted_text_and_free_issues_are_taken(fleet: &Fleet, person: &Person) {
    let outsider = person.outsider();
    fleet.run("pause b").exits(0);
    let pinned = outsider.open_issue("DO touch pinned");
    person.label(pinned, "laneway");
    let edited = person.ask_for("DO touch draft");
    let assigned = person.open_issue("DO touch assigned");
    person.edit(assigned, json!({ "assignees": ["reviewer"] }));
    person.label(assigned, "laneway");
    for issue in [pinned, edited] {
        person.until_posted(issue, "status", "");
    }

    until_the_next_second();
    outsider.edit(pinned, json!({ "body": "DO touch swapped" }));
    outsider.comment(pinned, "/laneway cancel");
    person.edit(edited, json!({ "body": "DO touch final" }));
    person.comment(edited, "/laneway cancel");
    person.until_posted(edited, "status", "cancelled");
    person.comment(edited, "/laneway retry");
    until_idle(fleet);
    fleet.run("resume b").exits(0);

    for issue in [pinned, edited] {
        person.pull(&issue.to_string());
    }
    assert_eq!(
        [
            heard(fleet, pinned, "pinned"),
            heard(fleet, pinned, "swapped"),
            heard(fleet, edited, "final"),
            heard(fleet, edited, "draft")
        ],
        [1, 0, 1, 0]
    );
    fleet.run("status b").says(&format!(
        "#{assigned} is left out: it is assigned to `reviewer`"
    ));
}

fn a_night_is_reported(fleet: &Fleet) {
    until_idle(fleet);
    let report = fleet.json("report b --since 1h");
    assert_eq!(
        report["changes"],
        json!({ "open": 3, "merged": 7, "closed": 2 })
    );
    fleet
        .run("report b --since 1h")
        .says("3 open, 7 merged, 2 closed");

    let later = fleet.json(&format!("report b --since {}", jiff::Timestamp::now()));
    assert!(
        column(&later["lanes"], "change")
            .iter()
            .all(|it| !it.contains("merged"))
    );
}

fn a_held_change_is_approved_and_merged(fleet: &Fleet, person: &Person) {
    let batch = open_batch(person, "night", "land: merge");
    fleet.submit(
        "night",
        &format!("{batch}\nguard: {{ protect: [secret.txt] }}"),
    );
    let issue = person.open_issue("DO touch secret.txt");
    person.label(issue, "night");
    person.until_posted(issue, "status", "/laneway approve");

    person.outsider().comment(issue, "/laneway approve");
    until_idle(fleet);
    assert!(!person.files(fleet).contains("secret.txt"));
    person.comment(issue, "/laneway approve");
    person.until_posted(issue, "status", "is merged");
    assert!(person.files(fleet).contains("secret.txt"));
    until("its issue is closed", || {
        person.call(&format!("GET issues/{issue}"), Value::Null)["state"] == "closed"
    });
}

fn keeps_the_contract(site: Site, person: &Person) {
    let fleet = &fleet(site, person);
    a_pull_request_is_seen_through_review(fleet, person);
    a_question_is_answered_and_other_endings_are_told(fleet, person);
    an_issue_is_closed_and_reopened(fleet, person);
    a_stack_follows_its_parent(fleet, person);
    a_child_waits_while_its_parent_is_in_conflict(fleet, person);
    only_trusted_text_and_free_issues_are_taken(fleet, person);
    a_night_is_reported(fleet);
    a_held_change_is_approved_and_merged(fleet, person);
    rejected_work_rides_on_no_other_pull_request(fleet, person);
    an_edited_comment_is_heard_and_a_merge_in_mid_turn_says_what_it_lacks(fleet, person);
}

#[test]
fn the_stand_in_for_github_sees_issues_through() {
    let mut site = Site::with_remote();
    let (_github, person) = on_github(&mut site);
    keeps_the_contract(site, &person);
}

#[test]
fn gitea_sees_issues_through() {
    let mut site = Site::with_remote();
    let (gitea, person) = on_gitea(&mut site);
    gitea.let_the_outsider_read();
    keeps_the_contract(site, &person);
}

#[test]
fn on_gitea_a_deleted_issue_and_a_renamed_repository_hold_nothing_up() {
    let mut site = Site::with_remote();
    let (gitea, mut person) = on_gitea(&mut site);
    let fleet = &fleet(site, &person);
    let deleted = person.ask_for("DO touch a");
    let pull = person.pull(&deleted.to_string());
    gitea.call(
        "ADMIN",
        &format!("DELETE /repos/admin/shop/issues/{deleted}"),
        Value::Null,
    );
    until("its pull request is closed", || {
        read_again(&person, &pull)["state"] == "closed"
    });

    gitea.call(
        "ADMIN",
        "PATCH /repos/admin/shop",
        json!({ "name": "store" }),
    );
    person.api = person.api.replace("/shop", "/store");
    let later = person.ask_for("DO touch b");
    person.until_posted(later, "status", "waits for review");
    until_idle(fleet);
}
