//! Turns the comments of trusted people into what the core acts on.

use laneway_core::source::{Order, Word};
use laneway_forge::Result;
use laneway_forge::issues::{Comment, CommentKind};
use laneway_model::limits::REPLY_BYTES;
use laneway_model::text::clip;
use laneway_spec::import::issues::{TrustPolicy, visible, words_of};

const ORDERS: [(&str, Order); 3] = [
    ("retry", Order::Retry),
    ("approve", Order::Approve),
    ("cancel", Order::Cancel),
];

/// It is stored, so the same parts must give the same number in every release. It is never 0.
pub fn checksum(parts: &[&str]) -> u64 {
    let hash = blake3::hash(parts.join("\0").as_bytes());
    u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer")) | 1
}

/// An order is the start of a comment. What follows it is for the agent.
fn split_order(text: &str) -> (Option<Order>, &str) {
    let order = || {
        let rest = text
            .trim_start()
            .strip_prefix("/laneway")?
            .strip_prefix([' ', '\t'])?
            .trim_start();
        let (verb, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let verb = verb.trim_end_matches([':', ',', '.', '!']);
        let (_, order) = ORDERS
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(verb))?;
        Some((Some(*order), rest))
    };
    order().unwrap_or((None, text))
}

pub async fn trusted(trust: &TrustPolicy<'_>, comments: &[Comment]) -> Result<Vec<Word>> {
    let mut words = Vec::new();
    for comment in comments {
        if !trust.hears(comment).await? {
            continue;
        }
        let shown = visible(&comment.body);
        let (order, text) = split_order(&shown);

        // A forge numbers each kind of comment apart, and a program may give its comments no ids.
        let (kind, line) = match &comment.kind {
            CommentKind::Plain => ("comment", None),
            CommentKind::Review | CommentKind::Approval | CommentKind::RequestForChanges => {
                ("review", None)
            }
            CommentKind::OnALine(line) => ("line", Some(line.clone())),
        };
        let id = laneway_model::if_set(&*comment.id).unwrap_or(&comment.body);
        words.push(Word {
            key: checksum(&[kind, id]),
            version: checksum(&[kind, id, &shown]),
            is_by_a_bot: comment.author.is_bot,
            order,
            text: match text.trim() {
                "" => String::new(),
                text => clip(&words_of(comment, text), REPLY_BYTES).into_owned(),
            },
            // A misspelt order asks nothing of the agent.
            is_quiet: comment.kind == CommentKind::Approval
                || text.trim_start().starts_with("/laneway"),
            line,
        });
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_comment_is_an_order() {
        assert_eq!(
            split_order(" /laneway Retry: use v2"),
            (Some(Order::Retry), "use v2")
        );
        assert_eq!(split_order("/laneway cancel"), (Some(Order::Cancel), ""));
        for text in [
            "> /laneway cancel",
            "Do not say /laneway cancel",
            "/laneway cancelled",
            "/lanewayretry",
            "`/laneway retry`",
        ] {
            assert_eq!(split_order(text), (None, text));
        }
    }
}
