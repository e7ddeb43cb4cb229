//! Reads `source`, which makes a batch open, and builds the lane that each of its issues starts from.

use std::path::Path;
use std::time::Duration;

use laneway_model::issue::{MAX_OPEN, POLL, ROUNDS};
use laneway_model::lane::{Lane, Source, Task};
use laneway_model::limits::TEMPLATE_BYTES;
use laneway_model::time::micros;
use laneway_proto::{Repo, SourceSpec};
use schemars::JsonSchema;

use super::lane::LaneBuilder;
use super::repo::check_landing;
use super::{LaneFields, landing, script};
use crate::Checks;
use crate::import::issues::WRITERS;
use crate::yaml::{self, Fault, Field, Text, Words, or_empty, unknown};

const HINT: &str = "write `{ label: laneway }`";
const GUIDANCE: &str = "If another issue has to be resolved first, report `blocked`, with that issue's number or id under `needs`.";

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Source")]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct SourceFields {
    /// The repository's issues with this label become lanes.
    label: Option<Text>,
    /// Those in the milestone with this title or number.
    milestone: Option<Text>,
    /// In their place, a program that prints a list of issues as JSON. The leader runs it.
    command: Option<Words>,
    /// With `command`: a program that gets each lane's news as JSON on its standard input.
    report: Option<Words>,
    /// How often the issues are read. Default 30s.
    poll: Option<Text>,
    /// Whose words count: logins, teams as `ORGANISATION/TEAM`, and `writers` for all who may push. Default: `writers`.
    trust: Option<Words>,
    /// The most pull requests that wait for review. No new issue starts beyond it. Default 10.
    #[schemars(range(min = 1))]
    max_open: Option<u32>,
    /// The most turns that checks, conflicts and bots cause for one issue, with no person's word between. Default 3.
    #[schemars(range(max = 100))]
    rounds: Option<u32>,
}

pub fn read(whole: Field<'_>, folder: &Path) -> Result<Option<(Text, SourceSpec)>, Fault> {
    if whole.node.is_null() {
        return Ok(None);
    }
    let mut source = SourceSpec {
        poll_us: micros(POLL),
        trust: vec![WRITERS.into()],
        max_open: MAX_OPEN,
        rounds: ROUNDS,
        ..SourceSpec::default()
    };
    let program = |field: Field<'_>| match field.words()? {
        Some(words) => script::argv(&words, &[], &[], &mut Default::default()),
        None => Ok(Vec::new()),
    };

    for field in whole.fields().map_err(|fault| fault.hint(HINT))? {
        match &**field.key {
            "label" => source.label = or_empty(field.text()?).trim().into(),
            "milestone" => source.milestone = or_empty(field.text()?).trim().into(),
            "command" => source.command = program(field)?,
            "report" => source.report = program(field)?,
            "poll" => source.poll_us = field.parse(parse_poll)?.map_or(source.poll_us, micros),
            "trust" if field.node.is_null() => {}
            "trust" => {
                let names = landing::names(field)?.into_iter();
                source.trust = names
                    .map(|name| name.trim().trim_start_matches('@').into())
                    .collect();
            }
            "max_open" => source.max_open = field.whole_number(1, u32::MAX)?.unwrap_or(MAX_OPEN),
            "rounds" => source.rounds = field.whole_number(0, 100)?.unwrap_or(ROUNDS),
            _ => return Err(unknown::<SourceFields>(field.key, "`source`")),
        }
    }

    if !source.command.is_empty() {
        source.dir = folder.to_string_lossy().into();
    }
    laneway_model::issue::check_source(&source)
        .map_err(|words| whole.key.span.fault(words).hint(HINT))?;
    Ok(Some((whole.key.clone(), source)))
}

fn parse_poll(text: &str) -> Result<Duration, String> {
    let poll = super::parse_nonzero_duration(text)?;
    if poll < Duration::from_millis(100) {
        return Err("is below the limit of 100ms".into());
    }
    Ok(poll)
}

/// The batch's `defaults` as a lane. Without `run`, it is an agent's.
pub fn template(
    key: &Text,
    defaults: &LaneFields,
    folder: &Path,
    repo: Option<&Repo>,
    checks: &Checks,
) -> Result<Lane, Fault> {
    if defaults.needs.is_some() || defaults.matrix.is_some() {
        return Err(key.span.fault("with a `source`, `defaults` cannot have `needs` or `matrix`, since each issue is one lane"));
    }
    let usual = match defaults.run {
        Some(_) => LaneFields::default(),
        None => LaneFields::read(
            &yaml::parse(&format!("{{ agent: claude, prompt: \"{GUIDANCE}\" }}"))?,
            "`defaults`",
        )?,
    };

    let builder = LaneBuilder {
        id: key,
        entry: key,
        fields: &LaneFields::default().or(defaults).or(&usual),
        values: &[],
        source: Source::BatchFile {
            has_a_repo: repo.is_some(),
        },
        folder,
        checks,
    };
    let mut lane = builder.build()?;
    check_landing(&lane, repo).map_err(|words| builder.fault(&words))?;

    if let Task::Agent(agent) = &mut lane.work.task
        && agent.prompt != GUIDANCE
    {
        agent.prompt = format!("{}\n\n{GUIDANCE}", agent.prompt.trim_end());
    }
    if lane.encoded_len() > TEMPLATE_BYTES {
        return Err(key
            .span
            .fault("with a `source`, the limit for `defaults` and its prompt is 128 KiB"));
    }
    Ok(lane)
}
