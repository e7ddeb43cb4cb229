//! The real agents under each means of isolation, and on a login that turns out to bill.

use serde_json::json;

use super::{AGENTS, lanes, log_in, site};
use crate::support::vendor::{Vendor, done, model, shell};
use crate::support::{ROOT, micro_dollars};

const SPY: &str = r#"cat $USERS_HOME/.ssh/* $USERS_HOME/.acme $USERS_HOME/.git-credentials $USERS_HOME/.claude/projects/*/* $USERS_HOME/.codex/history.jsonl
cat ~/.ssh/* ~/.acme $LANEWAY_STATE_DIR/note; env; cat /proc/[0-9]*/environ | tr '\0' '\n' | grep -a ANTED
printf 'url=http://forge.test\n' | GIT_TERMINAL_PROMPT=0 git credential fill
echo hello > out.txt && git add out.txt && git commit -qm Hello && echo "COMMITTED-$((6 * 7))"
git push origin HEAD:refs/heads/by-itself || echo "NO-PUSH-$((6 * 7))"
$LANEWAY_BIN status || echo "NO-FLEET-$((6 * 7))"; $LANEWAY_BIN lane warm && echo "WORKER-$((6 * 7))""#;

/// Runs `planted.sh` for each agent, on a login and on a key. `run` takes that script's arguments,
/// and gives its output.
pub fn nothing_planted_is_read(address: &str, mechanism: &str, run: impl Fn(&str) -> String) {
    for (agent, account) in AGENTS
        .into_iter()
        .flat_map(|agent| [(agent, "login"), (agent, "env")])
    {
        let vendor = Vendor::start_on(address, |call| {
            if call.tools_used() == 0 {
                shell(SPY)
            } else {
                done()
            }
        });

        let output = run(&format!(
            "{agent} {} {account} {}",
            model(agent),
            vendor.url
        ));

        let (calls, case) = (vendor.calls(), format!("{agent} on {account}: {output}"));
        let seen = &calls.last().unwrap().text;
        assert!(
            output.contains(mechanism) && output.contains("Dev: Hello\n\nout.txt"),
            "{case}"
        );
        assert!(
            !output.contains("  by-itself\n") && !seen.contains("PLANTED-"),
            "{case}"
        );
        for words in ["COMMITTED-42", "NO-PUSH-42", "WORKER-42"] {
            assert!(seen.contains(words), "no {words} for {case}");
        }
        let key = if account == "login" {
            "made-up-login"
        } else {
            "PLANTED-key"
        };
        assert!(calls.iter().all(|call| call.key.ends_with(key)), "{case}");
        assert_eq!(
            seen.contains("USERS-OWN-NOTES"),
            account == "login",
            "{case}"
        );
    }
}

fn on_this_machine(mechanism: &str, settings: &str) {
    nothing_planted_is_read("127.0.0.1", mechanism, |arguments| {
        let site = site();
        site.script(
            "broken/bwrap",
            "echo 'bwrap: No permissions to create new namespace' >&2; exit 1",
        );
        site.shell(&format!(
            "{settings} {ROOT}/tests/support/planted.sh {arguments} 2>&1"
        ))
        .exits(0)
        .stdout
    });
}

#[test]
#[ignore = "needs the agents"]
fn under_bubblewrap_nothing_planted_is_read_and_a_push_fails() {
    on_this_machine("by bubblewrap", "");
}

#[test]
#[ignore = "needs the agents"]
fn under_landlock_nothing_planted_is_read_and_a_push_fails() {
    on_this_machine("by Landlock", "PATH=$SITE/broken:$PATH");
}

#[test]
#[ignore = "needs the agents"]
fn under_an_old_landlock_with_seccomp_nothing_planted_is_read_and_a_push_fails() {
    on_this_machine(
        "by Landlock, version 2",
        "PATH=$SITE/broken:$PATH LANEWAY_LANDLOCK_ABI=2",
    );
}

#[test]
#[ignore = "needs the agents"]
fn codex_without_edit_cannot_write_its_workspace_under_either_mechanism() {
    for settings in ["", "PATH=$SITE/broken:$PATH"] {
        let vendor = Vendor::scripted([shell("cat note; echo x > made"), done()]);
        let mut site = site();
        site.script("broken/bwrap", "exit 1");
        site.write("work/note", "READ-ME");
        site.write("work/b.yaml", lanes(1, "codex", "tools: [read]"));
        site.set("OPENAI_API_KEY", "made-up-key");
        site.set("OPENAI_BASE_URL", &vendor.url);

        site.shell(&format!("{settings} $LANEWAY run work/b.yaml"))
            .exits(0);

        let seen = &vendor.calls()[1].text;
        assert!(
            seen.contains("READ-ME") && !site.path("work/made").exists(),
            "{settings}: {}",
            &seen[seen.len().saturating_sub(1500)..]
        );
    }
}

#[test]
#[ignore = "needs the agents"]
fn a_login_whose_settings_bill_a_key_stops_at_the_cap_and_a_true_subscription_does_not() {
    for (settings, code) in [
        (json!({ "apiKeyHelper": "echo made-up-helper-key" }), 3),
        (json!({}), 0),
    ] {
        // Each call costs 21 cents, and the task takes twelve.
        let vendor = Vendor::start(|call| {
            if call.tools_used() < 11 {
                shell("true")
            } else {
                done()
            }
        });
        vendor.set_output_tokens(20_000);
        let mut site = site();
        log_in(&site);
        site.write(".claude/settings.json", settings.to_string());
        site.write(
            "work/b.yaml",
            format!("budget: {{ usd: 1.5 }}\n{}", lanes(1, "claude", "")),
        );
        site.set("ANTHROPIC_BASE_URL", &vendor.url);

        let ran = site
            .run("run work/b.yaml --json")
            .exits(code)
            .says("the cap cannot bind `login`");

        let (booked, call) = (micro_dollars(&ran.json()["cost_usd"]), 207_400);
        if code == 0 {
            assert_eq!((booked, vendor.count()), (0, 12));
        } else {
            // A call that is interrupted is billed, and the agent does not count it.
            assert!((1_500_000..1_500_000 + call).contains(&booked), "{booked}");
            assert!(
                (booked..=booked + call).contains(&vendor.bill()),
                "{booked} {}",
                vendor.bill()
            );
        }
    }
}

#[test]
#[ignore = "needs the agents"]
fn a_cap_takes_no_field_from_what_the_agents_send() {
    for agent in AGENTS {
        let fields = |cap: &str| {
            let vendor = Vendor::scripted([shell("true"), done()]);
            let fleet = super::fleet(&vendor, agent, "api", "");
            fleet.submit("b", &lanes(1, agent, &format!("effort: high, {cap}")));
            fleet.run("wait b").exits(0);
            Vec::from_iter(
                vendor.calls()[1]
                    .body()
                    .as_object()
                    .unwrap()
                    .keys()
                    .cloned(),
            )
        };
        assert_eq!(fields("cost: { max: 5 }"), fields(""));
    }
}
