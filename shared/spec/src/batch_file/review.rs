//! Reads the fields that bring further agents to a lane: `review` and `escalate`.

use laneway_model::agents::check_name;
use laneway_model::lane::{AgentTask, Lane};
use laneway_model::limits::FURTHER_AGENTS;
use laneway_proto::AgentChoice;
use schemars::JsonSchema;

use super::lane::LaneBuilder;
use crate::yaml::{Fault, Field, Node, Span, Text, Value, Words, unknown};

#[derive(Clone, Default, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "FurtherAgent")]
pub struct ChoiceFields {
    /// Default: the lane's own.
    agent: Option<Text>,
    /// Default: the lane's own, if the agent is.
    model: Option<Text>,
    /// Default: the lane's own, if the agent is.
    effort: Option<Text>,
    /// An account, a group, or a list of them. Default: the lane's own, if the agent is.
    #[schemars(with = "Option<Words>")]
    account: Option<Vec<Text>>,
    /// For a reviewer: what it is to look for.
    prompt: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the schema")]
pub enum Choices {
    One(Choice),
    List(Vec<Choice>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes the schema")]
pub enum Choice {
    Agent(String),
    Fields(ChoiceFields),
}

pub type Entries = Vec<(Span, ChoiceFields)>;

/// Reads one entry, or a list of them. An entry may be only an agent's name.
pub fn read(whole: Field<'_>) -> Result<Entries, Fault> {
    let key = whole.key;
    let nodes = match &whole.node.value {
        Value::Null => &[],
        Value::List(nodes) => &nodes[..],
        Value::Text(_) | Value::Map(_) => std::slice::from_ref(whole.node),
    };
    if nodes.len() > FURTHER_AGENTS {
        return Err(key.span.fault(format!(
            "`{key}` is above the limit of {FURTHER_AGENTS} entries"
        )));
    }

    let entry = |node: &Node| Ok((node.span, read_entry(Field { key, node })?));
    nodes.iter().map(entry).collect()
}

fn read_entry(entry: Field<'_>) -> Result<ChoiceFields, Fault> {
    let mut choice = ChoiceFields::default();
    if let Some(name) = matches!(entry.node.value, Value::Text(_))
        .then(|| entry.text())
        .transpose()?
        .flatten()
    {
        if super::batch::parse_switch(&name).is_ok() || &*name == "none" {
            let fault = name
                .span
                .fault(format!("`{}: {name}` names no agent", entry.key));
            return Err(fault.hint("write `{ agent: NAME, model: MODEL }`, or `[]` for none"));
        }
        choice.agent = Some(name);
        return Ok(choice);
    }

    for field in entry.fields()? {
        match &**field.key {
            "agent" => choice.agent = field.text()?,
            "model" => choice.model = field.text()?,
            "effort" => choice.effort = field.text()?,
            "account" => choice.account = Some(field.list()?),
            "prompt" if &**entry.key == "review" => choice.prompt = field.text()?,
            "prompt" => {
                let fault = field
                    .key
                    .span
                    .fault("an entry of `escalate` has no `prompt`");
                return Err(fault.hint("each agent gets the lane's own"));
            }
            _ => {
                return Err(unknown::<ChoiceFields>(
                    field.key,
                    &format!("`{}`", entry.key),
                ));
            }
        }
    }
    Ok(choice)
}

impl LaneBuilder<'_> {
    /// Fills in what each entry takes from the lane. `None` stands for a field that is left out.
    pub fn choices(
        &self,
        entries: &Option<Entries>,
        lane: &Lane,
    ) -> Result<Option<Vec<AgentChoice>>, Fault> {
        let all = |entries: &Entries| {
            entries
                .iter()
                .map(|(span, it)| self.choice(*span, it, lane))
                .collect()
        };
        entries.as_ref().map(all).transpose()
    }

    fn choice(&self, span: Span, fields: &ChoiceFields, lane: &Lane) -> Result<AgentChoice, Fault> {
        let own_name = lane.agent().map(|own| own.name.clone());
        let Some(agent) = self.text(&fields.agent, own_name, Some)? else {
            let fault = span.fault(format!(
                "lane `{}` runs no agent, so this entry must name one",
                self.entry
            ));
            return Err(fault.hint("write `{ agent: claude }`"));
        };
        check_name(&agent).map_err(|cause| span.fault(format!("`agent: {agent}` {cause}")))?;

        // One agent's models and accounts mean nothing to another.
        let own = lane.agent().filter(|own| own.name == agent);
        let AgentTask { model, effort, .. } = own.cloned().unwrap_or_default();
        let accounts = own.map(|_| lane.needs.accounts.clone());
        let as_it_is = std::convert::identity;

        Ok(AgentChoice {
            agent,
            model: self.text(&fields.model, model.unwrap_or_default(), as_it_is)?,
            effort: self.text(&fields.effort, effort.unwrap_or_default(), as_it_is)?,
            accounts: self.names(&fields.account, accounts.unwrap_or_default())?,
            prompt: self.text(&fields.prompt, String::new(), as_it_is)?,
        })
    }
}
