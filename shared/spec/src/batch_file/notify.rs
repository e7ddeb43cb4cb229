//! Reads `notify`, the webhook that is called when a batch ends or is parked.

use laneway_model::urls;
use laneway_proto::Webhook;
use schemars::JsonSchema;

use crate::yaml::{Fault, Field, Text, Value, or_empty, unknown};

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Notify")]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct NotifyFields {
    url: Option<Text>,
    /// A secret of the fleet file that holds the URL.
    secret: Option<Text>,
}

pub fn read(whole: Field<'_>) -> Result<Option<Webhook>, Fault> {
    let Value::Map(_) = whole.node.value else {
        return Ok(whole.checked(urls::check_url)?.map(|url| Webhook {
            url: url.text.to_string(),
            secret: String::new(),
        }));
    };

    let mut hook = Webhook::default();
    for field in whole.fields()? {
        match &**field.key {
            "url" => hook.url = or_empty(field.checked(urls::check_url)?),
            "secret" => hook.secret = or_empty(field.id()?),
            _ => return Err(unknown::<NotifyFields>(field.key, "`notify`")),
        }
    }

    if hook.url.is_empty() == hook.secret.is_empty() {
        return Err(whole
            .key
            .span
            .fault("`notify` needs either a `url` or a `secret`"));
    }
    Ok(Some(hook))
}
