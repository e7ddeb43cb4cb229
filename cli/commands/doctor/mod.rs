//! `laneway doctor` says what this machine has and lacks, with a remedy for each fault.
//!
//! It changes nothing, and calls no model.

mod source;

use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use console::style;
use laneway_model::text::{clip, count};
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_runtime::clock;
use laneway_worker::agents::{self, Agent};
use laneway_worker::isolation::support;
use laneway_worker::machine::find_program;
use serde_json::{Value, json};

use crate::client::{Access, Client};
use crate::failure;
use crate::failure::Exit;
use crate::global::Global;
use crate::out::{self, plain, say};

/// How far the clocks may differ. They must agree, since holds and days are counted on the
/// coordinator's clock and resets are read on the worker's.
const SKEW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Ok,
    /// A warning matters only to those who use that part of Laneway.
    Warning,
    Fault,
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Fault => "fault",
        }
    }
}

struct Finding {
    check: String,
    status: Status,
    message: String,
    remedy: Option<String>,
}

fn ok(check: &str, message: impl Into<String>) -> Finding {
    Finding {
        check: check.into(),
        status: Status::Ok,
        message: message.into(),
        remedy: None,
    }
}

fn warning(check: &str, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding {
        status: Status::Warning,
        remedy: Some(remedy.into()),
        ..ok(check, message)
    }
}

fn fault(check: &str, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding {
        status: Status::Fault,
        ..warning(check, message, remedy)
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Also check this batch's forge, token and source [default: laneway.yaml, if there is one]
    file: Option<std::path::PathBuf>,
}

pub async fn doctor(args: Args, global: &Global) -> Result<Exit> {
    let mut findings = Vec::new();
    let is_of_interest = |agent: &&Agent| !agent.speaks_acp() || find_program(agent.name).is_some();
    for agent in agents::ALL.into_iter().filter(is_of_interest) {
        findings.push(program(agent).await);
        findings.extend(login(agent));
    }

    findings.push(match first_line("git", &["--version"]).await {
        Ok(version) => ok("git", version),
        Err(cause) => warning(
            "git",
            cause,
            "install git, which a batch with a `repo` needs",
        ),
    });
    findings.extend(if cfg!(target_os = "macos") {
        macos_limits()
    } else {
        [isolation(), cgroups()]
    });
    findings.extend(store_and_clocks(global).await);
    let usual =
        || Some(crate::batch_file::USUAL.into()).filter(|file: &std::path::PathBuf| file.exists());
    if let Some(file) = args.file.or_else(usual) {
        findings.extend(source::check(&file).await);
    }

    let with = |status| {
        findings
            .iter()
            .filter(|finding| finding.status == status)
            .count()
    };
    let exit = if with(Status::Fault) == 0 {
        Exit::Done
    } else {
        Exit::Unsatisfied
    };
    if global.json {
        let checks = findings.iter().map(
            |it| json!({ "check": it.check, "status": it.status.word(), "message": it.message, "remedy": it.remedy }),
        );
        out::json(&json!({ "ok": with(Status::Fault) == 0, "checks": checks.collect::<Value>() }));
        return Ok(exit);
    }

    for Finding {
        check,
        status,
        message,
        remedy,
    } in &findings
    {
        let word = style(format!("{:<8}", status.word()));
        let word = match status {
            Status::Ok => word.green(),
            Status::Warning => word.yellow(),
            Status::Fault => word.red(),
        };
        say!("{word} {check:<13} {}", plain(message));
        if let Some(remedy) = remedy {
            say!("{:<22} → {remedy}", "");
        }
    }

    say!(
        "\n{}, {}",
        count(with(Status::Fault), "fault"),
        count(with(Status::Warning), "warning")
    );
    Ok(exit)
}

async fn first_line(program: &str, args: &[&str]) -> Result<String, String> {
    let path = find_program(program).ok_or_else(|| format!("`{program}` is not on the PATH"))?;
    let output = tokio::process::Command::new(&path)
        .args(args)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let line = |bytes: &[u8]| {
        clip(
            String::from_utf8_lossy(bytes).lines().next().unwrap_or(""),
            300,
        )
        .into_owned()
    };
    match tokio::time::timeout(Duration::from_secs(20), output).await {
        Ok(Ok(output)) if output.status.success() => Ok(line(&output.stdout)),
        Ok(Ok(output)) => Err(format!(
            "{} fails ({}): {}",
            path.display(),
            output.status,
            line(&output.stderr)
        )),
        Ok(Err(error)) => Err(format!("{} cannot be run: {error}", path.display())),
        Err(_) => Err(format!("{} does not answer", path.display())),
    }
}

async fn program(
    Agent {
        name,
        package,
        known_version,
        ..
    }: &Agent,
) -> Finding {
    let install = format!("npm install -g {package}");
    match first_line(name, &["--version"]).await {
        Ok(version)
            if version
                .split_whitespace()
                .any(|word| word == *known_version) =>
        {
            ok(name, version)
        }
        Ok(version) => warning(
            name,
            format!("{version}; Laneway was tested with {known_version}"),
            format!("if its lanes misbehave: {install}@{known_version}"),
        ),
        Err(cause) if find_program(name).is_none() => {
            warning(name, cause, format!("for `agent: {name}`: {install}"))
        }
        Err(cause) => fault(name, cause, format!("install it again: {install}")),
    }
}

fn login(agent: &Agent) -> Option<Finding> {
    let offer = agents::offers()
        .into_iter()
        .find(|offer| offer.program == agent.name)?;
    let check = &format!("{} login", agent.name);
    let key = agent.key_variables[0];
    Some(match (offer.login, offer.key) {
        (true, false) => ok(
            check,
            "it is logged in, so its lanes use the account `login`",
        ),
        (true, true) => ok(
            check,
            "it is logged in, so its lanes use `login`; with `account: env` they use the API key",
        ),
        (false, true) => ok(
            check,
            "it has an API key and no login, so its lanes use the account `env`, which costs dollars",
        ),
        (false, false) if agent.speaks_acp() => warning(
            check,
            "it has no API key",
            format!("set {key}, or give it an account in the fleet file"),
        ),
        (false, false) => warning(
            check,
            "it has neither a login nor an API key",
            format!(
                "run `{}`, or set {key}, or give it an account in the fleet file",
                agent.how_to_log_in
            ),
        ),
    })
}

fn macos_limits() -> [Finding; 2] {
    [
        warning(
            "isolation",
            "macOS has none",
            "use a worker on Linux, or give agents `isolate: none`",
        ),
        warning(
            "cgroups",
            "macOS has none, so lanes are tracked by their sessions",
            "let a lane that starts a daemon stop it too",
        ),
    ]
}

fn isolation() -> Finding {
    const BWRAP: &str = "install bubblewrap and allow unprivileged user namespaces";
    match (&support().bwrap, &support().landlock) {
        (Ok(_), _) => ok("isolation", "by bubblewrap"),
        (Err(cause), Ok(version)) => ok(
            "isolation",
            format!("by Landlock, version {version}; bubblewrap is not used: {cause}"),
        ),
        (Err(bwrap), Err(landlock)) => {
            let has_agents = agents::ALL
                .into_iter()
                .any(|agent| find_program(agent.name).is_some());
            let finding = if has_agents { fault } else { warning };
            let remedy = format!(
                "{BWRAP}, or use Linux 5.19 or later with Landlock, or give agents `isolate: none`"
            );
            finding(
                "isolation",
                format!("agents cannot be isolated: {bwrap}, and {landlock}"),
                remedy,
            )
        }
    }
}

fn cgroups() -> Finding {
    if laneway_worker::watchdog::has_cgroups() {
        ok("cgroups", "each lane gets its own")
    } else {
        warning(
            "cgroups",
            "none can be made, so lanes are tracked as process trees",
            "on Linux 5.14 or later, start the worker with `systemd-run --user --scope -p Delegate=yes`, and without LANEWAY_CGROUPS=off",
        )
    }
}

async fn store_and_clocks(global: &Global) -> Vec<Finding> {
    let ask = async {
        let mut client = Client::new(global, Access::Read)?;
        let batches = client.batches().await?;
        let before = clock::wall();
        let view = client.survey().await?;
        let after = clock::wall();
        anyhow::Ok((
            batches,
            client.is_offline(),
            (before - Wall(view.now)).max(Wall(view.now) - after),
        ))
    };

    let (store, skew) = match ask.await {
        Ok((batches, offline, skew)) => {
            let how = if offline {
                "the embedded store opens"
            } else {
                "the leader answers"
            };
            (
                ok(
                    "store",
                    format!("{how}, with {}", count(batches.len(), "batch")),
                ),
                (!offline).then_some(skew),
            )
        }
        Err(error) => {
            let remedy = "check --coordinator, the token and --state-dir; a damaged store needs `laneway restore`";
            (fault("store", failure::message(&error), remedy), None)
        }
    };
    [store, clocks(skew)]
        .into_iter()
        .chain(disk(global))
        .collect()
}

fn clocks(skew: Option<Duration>) -> Finding {
    let remedy = if cfg!(target_os = "macos") {
        "keep every machine's time with NTP, as `systemsetup -setusingnetworktime on` does"
    } else {
        "keep every machine's time with NTP, as `timedatectl set-ntp true` does"
    };

    match skew {
        Some(skew) if skew > SKEW => fault(
            "clocks",
            format!(
                "this machine and the leader are {} apart",
                show_duration(skew)
            ),
            remedy,
        ),
        Some(_) => ok("clocks", "this machine agrees with the leader"),
        None if Some(clock::wall()) < Wall::parse("2026-12-01T00:00:00Z") => fault(
            "clocks",
            format!(
                "it is {} here, before this release",
                clock::wall().to_the_second()
            ),
            remedy,
        ),
        None => ok(
            "clocks",
            format!(
                "it is {} here, and there is no leader to compare with",
                clock::wall().to_the_second()
            ),
        ),
    }
}

fn disk(global: &Global) -> Option<Finding> {
    let state = global.state_dir().ok()?;
    let folder = state.path().ancestors().find(|folder| folder.exists())?;
    let free = rustix::fs::statvfs(folder)
        .ok()
        .map(|disk| disk.f_bavail * disk.f_frsize)?;
    let words = format!(
        "{} has {} free",
        state.path().display(),
        laneway_model::units::show_size(free)
    );
    Some(
        match rustix::fs::access(folder, rustix::fs::Access::WRITE_OK) {
            Err(error) => fault(
                "state folder",
                format!("{} cannot be written: {error}", folder.display()),
                "give another --state-dir",
            ),
            Ok(()) if free < 1 << 30 => warning(
                "state folder",
                words,
                "free some space, or give another --state-dir",
            ),
            Ok(()) => ok("state folder", words),
        },
    )
}
