//! One test's folder, and the commands that run in it. Dropping it kills whatever they have left.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::process::{self, Process, Ran};
use super::record::Record;
use super::{LANEWAY, ROOT, until};

pub struct Site {
    folder: TempDir,
    /// Added to the environment of every command.
    pub env: Vec<(String, String)>,
}

impl Site {
    pub fn new() -> Self {
        Self::within(std::env::temp_dir())
    }

    pub fn within(parent: impl AsRef<Path>) -> Self {
        let site = Self {
            folder: tempfile::Builder::new()
                .prefix("laneway-test-")
                .tempdir_in(parent)
                .unwrap(),
            env: Vec::new(),
        };
        std::fs::create_dir(site.path("tmp")).unwrap();
        site
    }

    pub fn with(name: &str, content: &str) -> Self {
        let site = Self::new();
        site.write(name, content);
        site
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    /// Lets its commands find this user's Rust toolchain, though they have another `HOME`.
    pub fn use_cargo(&mut self) {
        let home = std::env::home_dir().unwrap();
        for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            self.set(
                name,
                &std::env::var(name).unwrap_or_else(|_| home.join(usual).to_string_lossy().into()),
            );
        }
    }

    /// From now on the `PATH` has only `bin`, with these programs in it, so no agent of this
    /// machine can be found.
    pub fn only_programs(&mut self, programs: &str) {
        self.shell(&format!(
            "mkdir -p bin; for name in {programs}; do ln -s $(command -v $name) bin/ || exit; done"
        ))
        .exits(0);
        self.set("PATH", &self.path("bin").to_string_lossy());
    }

    /// Puts a folder of the site before the machine's own programs.
    pub fn put_first_on_the_path(&mut self, folder: &str) {
        let usual = std::env::var("PATH").unwrap();
        self.set("PATH", &format!("{}:{usual}", self.path(folder).display()));
    }

    /// A script in an agent's place. `replay NAME` prints a capture of the real program, and `call
    /// JSON` posts to the API.
    pub fn fake_agent(&mut self, agent: &str, script: &str) {
        if !self.path("bin").exists() {
            self.only_programs(
                "sh cat sleep head tail tr grep sed env touch mkdir ls wc find curl",
            );
        }
        let call = match agent {
            "claude" => {
                r#"curl -sN "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY""#
            }
            _ => {
                r#"curl -sN "$(echo "$ARGS" | sed 's/.*"base_url"="\([^"]*\)".*/\1/')/responses" -H "authorization: Bearer $CODEX_API_KEY""#
            }
        };
        // Beside the program, where an isolated one can read them.
        self.shell(&format!("command -p cp -r {ROOT}/tests/captures bin/"))
            .exits(0);
        let replay = format!(
            "cat {}/{agent}-$1.jsonl",
            self.path("bin/captures").display()
        );
        let path = self.path(&format!("bin/{agent}"));
        self.write(
            "draft",
            format!("#!/bin/sh\nARGS=$*\nreplay() {{ {replay}; }}\ncall() {{ {call} -d \"$1\"; }}\n{script}\n"),
        );
        // Written by another process, since a file that this one has open for writing cannot be
        // run.
        self.shell(&format!(
            "command -p install -m 755 draft {}",
            path.display()
        ))
        .exits(0);
    }

    /// Any program, with nothing of this machine's environment but its `PATH`.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.root())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("SITE", self.root())
            .env("HOME", self.root())
            .env("TMPDIR", self.path("tmp"))
            .env("LANEWAY", LANEWAY);
        command
            .env("HOLD", format!("{ROOT}/tests/support/hold.sh"))
            .env("LANEWAY_STATE_DIR", self.path("state"));
        // No test may ask this machine's own session manager for a lock.
        command.env(
            "DBUS_SYSTEM_BUS_ADDRESS",
            format!("unix:path={}", self.path("no-bus").display()),
        );
        command.env("LANEWAY_HEAVY_GROUP", self.root().file_name().unwrap());
        command.envs(self.env.iter().cloned());
        command
    }

    /// `laneway`, with these words split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(LANEWAY);
        command.args(words.split_whitespace());
        command
    }

    pub fn start(&self, words: &str) -> Process {
        Process::start(&mut self.command(words))
    }

    /// `laneway` with these words for a shell, in a mount namespace where this folder is a disk of
    /// 16 MiB. Also gives the way to that disk from here.
    pub fn start_on_a_small_disk(&self, folder: &str, words: &str) -> (Process, PathBuf) {
        self.with_a_small_disk(folder, &format!("$LANEWAY {words}"))
    }

    /// The same with a process that only sleeps, for others to join with `nsenter`.
    pub fn keep_a_small_disk(&self, folder: &str) -> (Process, PathBuf) {
        let (process, disk) =
            self.with_a_small_disk(folder, "sh -c 'echo mounted >&2; exec sleep infinity'");
        process.until_it_says("mounted");
        (process, disk)
    }

    fn with_a_small_disk(&self, folder: &str, command: &str) -> (Process, PathBuf) {
        let script =
            format!("mkdir {folder} && mount -t tmpfs -o size=16m none {folder} && exec {command}");
        let process = Process::start(self.program("unshare").args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            &script,
        ]));
        let disk = format!(
            "/proc/{}/root{}/{folder}",
            process.pid(),
            self.root().display()
        );
        (process, disk.into())
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Ran {
        self.start(words).finish()
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> Ran {
        Process::start(self.program("sh").args(["-c", script])).finish()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        let ran = self.run(&format!("{words} --json")).exits(0);
        let output = ran.json();
        // A long list is more of the same.
        if ran.stdout.len() < 50_000 {
            super::output_schema::check(words, &output);
        }
        output
    }

    /// Each lane's state.
    #[track_caller]
    pub fn states(&self, batch: &str) -> Vec<String> {
        super::column(&self.json(&format!("status {batch}"))["lanes"], "state")
    }

    /// How each attempt of a lane ended.
    #[track_caller]
    pub fn endings(&self, batch_and_lane: &str) -> Vec<String> {
        super::column(
            &self.json(&format!("why {batch_and_lane}"))["attempts"],
            "ending",
        )
    }

    /// Waits until the lane has this reason code, and gives the message.
    #[track_caller]
    pub fn until_reason(&self, batch_and_lane: &str, code: &str) -> String {
        let mut reason = Value::Null;
        until(&format!("{batch_and_lane} waits for {code}"), || {
            reason = self.json(&format!("why {batch_and_lane}"))["reason"].take();
            reason["code"] == code
        });
        reason["message"].as_str().unwrap().into()
    }

    /// As [`Site::until_reason`], and the message must have each of these words.
    #[track_caller]
    pub fn until_reason_says(&self, batch_and_lane: &str, code: &str, words: &[&str]) {
        let message = self.until_reason(batch_and_lane, code);
        words.iter().for_each(|words| {
            assert!(
                message.contains(words),
                "`{words}` is missing from: {message}"
            )
        });
    }

    #[track_caller]
    pub fn apply(&self, fleet: &str) {
        self.write("fleet.yaml", fleet);
        self.run("apply fleet.yaml").exits(0);
    }

    pub fn record(&self) -> Record {
        Record::parse(&self.read("record"))
    }

    #[track_caller]
    pub fn until_started(&self, attempts: usize) {
        until(&format!("{attempts} attempts have started"), || {
            self.record().starts().len() >= attempts
        });
    }

    /// Waits until this many attempts have each shown again that they execute.
    #[track_caller]
    pub fn until_beating(&self, attempts: usize) {
        let before = self.record().0.len();
        until(&format!("{attempts} attempts beat"), || {
            self.record().0[before..]
                .iter()
                .map(|line| line.fence)
                .collect::<std::collections::BTreeSet<_>>()
                .len()
                >= attempts
        });
    }

    /// Waits until no lane has written for a second, which is ten of its beats.
    #[track_caller]
    pub fn until_frozen(&self) {
        let mut last = (0, std::time::Instant::now());
        until("the lanes are frozen", || {
            let size = self.read("record").len();
            if size != last.0 {
                last = (size, std::time::Instant::now());
            }
            last.1.elapsed().as_secs() >= 1
        });
    }

    /// Lets every lane that runs `hold.sh` finish.
    pub fn open_gate(&self) {
        self.write("gate", "");
    }

    /// Every live process that this site's commands started, however detached, with its command
    /// line.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let mark = format!("SITE={}\0", self.root().display());
        let read = |pid: u32, name| {
            String::from_utf8_lossy(
                &std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default(),
            )
            .into_owned()
        };
        let pids = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| read(pid, "environ").contains(&mark))
            .map(|pid| (pid, read(pid, "cmdline").replace('\0', " ")))
            .collect()
    }

    /// The one process that has these words in its command line.
    #[track_caller]
    pub fn process(&self, words: &str) -> u32 {
        // A lane is a copy of its watchdog between fork and exec.
        let found = self
            .processes()
            .into_iter()
            .filter(|(_, line)| line.contains(words))
            .map(|(pid, _)| pid)
            .min();
        found.unwrap_or_else(|| panic!("no process has `{words}`: {:?}", self.processes()))
    }

    /// The files under a folder, at any depth, relative to it.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let listed = self.shell(&format!(
            "cd {folder} 2>/dev/null && PATH=/usr/bin:/bin && find . ! -type d | cut -c3- | sort"
        ));
        listed.stdout.lines().map(String::from).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // A watchdog is left to end by itself, since it then removes its cgroups.
        for round in 0..1000 {
            let left = self.processes();
            if left.is_empty() {
                break;
            }
            let victims = left
                .iter()
                .filter(|(_, line)| round > 500 || !line.contains(" watchdog"));
            victims.for_each(|(pid, _)| process::signal(*pid, Signal::KILL));
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}
