//! The user's own scripts. All that they need is in their environment, and `list` prints a line for
//! each sandbox.

use std::io::{Read, Seek};
use std::process::Stdio;

use laneway_model::credentials::{PROVIDER_KEY, secret_variables};
use laneway_model::text::{clip, shell_quoted};
use laneway_model::time::Wall;
use laneway_model::units::show_cpus;
use laneway_proto::ProviderSpec;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Blueprint, Provider, seconds_until};
use laneway_core::provider::{CreatedSandbox, ListedSandbox, ProviderError, SandboxPhase};

/// `EX_TEMPFAIL`, the exit code by which `create` says that it made nothing.
const REFUSED: i32 = 75;

pub struct Scripts {
    spec: ProviderSpec,
    fleet: String,
    withheld: Vec<String>,
}

impl Scripts {
    pub fn new(spec: &ProviderSpec, fleet: &str, withheld: &[String]) -> Self {
        Self {
            spec: spec.clone(),
            fleet: fleet.into(),
            withheld: withheld.into(),
        }
    }

    /// Runs the script for `verb`. The output goes to files, since a process that `create` leaves
    /// running would hold a pipe open.
    async fn run(
        &self,
        verb: &str,
        variables: &[(&str, String)],
        input: &str,
    ) -> Result<String, ProviderError> {
        let Some([program, args @ ..]) = self.spec.commands.get(verb).map(|argv| &argv.names[..])
        else {
            return Ok(String::new());
        };
        let cannot = |error: std::io::Error| {
            ProviderError::certain(format!("cannot run its `{verb}`: {error}"))
        };
        let [mut stdout, mut stderr] = [
            tempfile::tempfile().map_err(cannot)?,
            tempfile::tempfile().map_err(cannot)?,
        ];
        let mut command = Command::new(program);
        secret_variables()
            .chain(self.withheld.clone())
            .for_each(|name| _ = command.env_remove(name));
        command.envs(
            super::key(&self.spec)?
                .iter()
                .map(|key| (PROVIDER_KEY, key.expose())),
        );
        command
            .args(args)
            .env("LANEWAY_FLEET", &self.fleet)
            .envs(variables.iter().cloned())
            .process_group(0)
            .kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(stdout.try_clone().map_err(cannot)?)
            .stderr(stderr.try_clone().map_err(cannot)?);
        let mut child = command.spawn().map_err(cannot)?;
        _ = child
            .stdin
            .take()
            .expect("it is piped")
            .write_all(input.as_bytes())
            .await;
        let status = child.wait().await.map_err(ProviderError::doubtful)?;
        let (printed, mut bytes) = (
            if status.success() {
                &mut stdout
            } else {
                &mut stderr
            },
            Vec::new(),
        );
        printed
            .rewind()
            .and_then(|()| printed.take(1 << 24).read_to_end(&mut bytes))
            .map_err(ProviderError::doubtful)?;
        let printed = String::from_utf8_lossy(&bytes);
        let last = printed
            .trim()
            .lines()
            .last()
            .unwrap_or("it printed no cause");
        match status.success() {
            true => Ok(printed.into_owned()),
            false => Err(ProviderError {
                is_certain: status.code() == Some(REFUSED),
                ..ProviderError::certain(format!(
                    "its `{verb}` failed ({status}): {}",
                    clip(last, 400)
                ))
            }),
        }
    }
}

/// A line that cannot be read fails the list, since a sandbox that is left out counts as gone.
fn read_list(printed: &str, fleet: &str) -> Result<Vec<ListedSandbox>, ProviderError> {
    let ours = format!("laneway-{fleet}-");
    let sighting = |line: &str| {
        if !line.starts_with(&ours) {
            return Err(ProviderError::doubtful(format!(
                "its `list` must start each line with the name, and printed: {}",
                clip(line, 200)
            )));
        }
        let (name, rest) = line
            .split_once(char::is_whitespace)
            .unwrap_or((line, "running"));
        let (word, note) = rest
            .trim()
            .split_once(char::is_whitespace)
            .unwrap_or((rest.trim(), ""));
        let stages = [
            ("pending", SandboxPhase::Pending),
            ("running", SandboxPhase::Running),
            ("ended", SandboxPhase::Ended),
            ("oom", SandboxPhase::OutOfMemory),
        ];
        let wrong = || {
            ProviderError::doubtful(format!(
                "its `list` gives {name} the state `{}`, and not pending, running, ended or oom",
                clip(word, 40)
            ))
        };
        let (_, phase) = stages
            .into_iter()
            .find(|(known, _)| word.eq_ignore_ascii_case(known))
            .ok_or_else(wrong)?;
        Ok(ListedSandbox {
            name: name.into(),
            handle: name.into(),
            phase,
            note: note.trim().into(),
        })
    };
    printed
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .filter(|line| line.contains(&ours))
        .map(sighting)
        .collect()
}

#[tonic::async_trait]
impl Provider for Scripts {
    async fn create(&self, blueprint: &Blueprint) -> Result<CreatedSandbox, ProviderError> {
        let exports: String = blueprint
            .env
            .iter()
            .map(|(name, value)| format!("export {name}={}\n", shell_quoted(value)))
            .collect();
        let words: Vec<String> = blueprint
            .argv
            .iter()
            .map(|word| shell_quoted(word))
            .collect();
        let if_any = |size: u64, text: String| if size > 0 { text } else { String::new() };
        let variables = [
            ("LANEWAY_SANDBOX", blueprint.name.clone()),
            (
                "LANEWAY_SECONDS",
                seconds_until(blueprint.expires).to_string(),
            ),
            ("LANEWAY_IMAGE", self.spec.image.clone()),
            (
                "LANEWAY_CPUS",
                if_any(blueprint.cpus, show_cpus(blueprint.cpus)),
            ),
            (
                "LANEWAY_MEMORY_MB",
                if_any(
                    blueprint.memory,
                    blueprint.memory.div_ceil(1 << 20).to_string(),
                ),
            ),
        ];
        self.run(
            "create",
            &variables,
            &format!("#!/bin/sh\n{exports}exec {}\n", words.join(" ")),
        )
        .await?;
        Ok(CreatedSandbox {
            handle: blueprint.name.clone(),
            expires: blueprint.expires,
        })
    }

    async fn list(&self, fleet: &str, _: &[String]) -> Result<Vec<ListedSandbox>, ProviderError> {
        read_list(&self.run("list", &[], "").await?, fleet)
    }

    async fn extend(&self, handle: &str, expires: Wall) -> Result<Wall, ProviderError> {
        let variables = [
            ("LANEWAY_SANDBOX", handle.into()),
            ("LANEWAY_SECONDS", seconds_until(expires).to_string()),
        ];
        self.run("extend", &variables, "").await.map(|_| expires)
    }

    async fn destroy(&self, handle: &str) -> Result<(), ProviderError> {
        self.run("destroy", &[("LANEWAY_SANDBOX", handle.into())], "")
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_list_gives_every_sandbox_of_this_fleet_and_no_other_or_it_fails(
            lines in prop::collection::vec("(laneway-ab-7|laneway-abc-7|é)(| running|\tPENDING  no node| oom| busy)( |\r)?", 0..6),
        ) {
            let ours: Vec<_> = lines.iter().filter(|line| line.starts_with("laneway-ab-")).collect();
            let listed = read_list(&lines.join("\n"), "ab").ok().map(|all| all.iter().filter(|it| it.handle == "laneway-ab-7").count());
            prop_assert_eq!(listed, (!ours.iter().any(|line| line.contains("busy"))).then_some(ours.len()));
        }
    }
}
