//! What people have said to a lane, from when it is said until an attempt has had it.
//!
//! A reply goes by the number of the first attempt that can have it. A conversation remembers which
//! numbers it has had, so a reply is sent with every grant until an attempt has ended well, and is
//! heard once.
//!
//! A message is for an agent that runs. It has an id of its own and is heard once in the same way. One
//! that comes too late for its attempt becomes a reply.

use laneway_model::limits::REPLY_BYTES;
use laneway_model::states::WORK_PHASE;
use laneway_proto::{Attempt, LaneRecord, Reply};

use crate::state::LaneStatus;

fn unheard(reply: Option<&Reply>) -> impl Iterator<Item = &Reply> {
    let reply = reply.filter(|reply| !reply.is_heard);
    reply
        .into_iter()
        .flat_map(|reply| reply.earlier.iter().chain([reply]))
}

fn next_to_be_granted(status: &LaneStatus) -> u32 {
    status.next_number() + u32::from(status.fence().is_some())
}

/// True if there is room for this text beside the replies that are still on their way.
pub fn has_room(record: &LaneRecord, text: &str) -> bool {
    let waiting: usize = pending(record).map(str::len).sum();
    waiting + text.len() <= REPLY_BYTES + REPLY_BYTES / 2
}

/// All that people have said, and that no attempt has acted on.
pub fn pending(record: &LaneRecord) -> impl Iterator<Item = &str> {
    let replies = unheard(record.reply.as_deref()).map(|reply| &*reply.text);
    replies.chain(record.messages.iter().map(|message| &*message.text))
}

/// An attempt has had its say after hearing the messages up to this id. The later ones become a reply for
/// the next attempt.
pub fn carry_over_messages(record: &mut LaneRecord, status: &LaneStatus, heard: u64) {
    let mut late = std::mem::take(&mut record.messages);
    late.retain(|message| message.id > heard);
    for message in &late {
        add(record, status, &message.text, false);
    }
}

/// Adds to the record of this lane. A quiet text causes no turn.
pub fn add(record: &mut LaneRecord, status: &LaneStatus, text: &str, is_quiet: bool) {
    let attempt = next_to_be_granted(status);
    let mut reply = Reply {
        text: text.into(),
        attempt,
        is_quiet,
        ..Reply::default()
    };

    if let Some(mut old) = record.reply.take().filter(|old| !old.is_heard) {
        reply.earlier = std::mem::take(&mut old.earlier);
        if old.attempt >= attempt {
            reply.text = format!("{}\n\n{text}", old.text);
            reply.attempt = old.attempt;
            reply.is_quiet &= old.is_quiet;
        } else {
            reply.earlier.push(*old);
        }
    }
    record.reply = Some(reply.into());
}

/// The reply that no attempt has been granted yet.
pub fn untried(status: &LaneStatus) -> Option<&Reply> {
    status
        .reply()
        .filter(|reply| !reply.is_heard && reply.attempt >= next_to_be_granted(status))
}

/// What the attempt with this number is told. A grant that is sent again says the same.
pub fn for_attempt(status: &LaneStatus, number: u32) -> Option<Reply> {
    let mut reply = status.reply()?.clone();
    if reply.attempt <= number {
        return Some(reply);
    }

    reply.earlier.retain(|earlier| earlier.attempt <= number);
    let last = reply.earlier.pop()?;
    Some(Reply {
        earlier: reply.earlier,
        ..last
    })
}

/// Work from before the attempt with this number has yet to take a reply into account.
pub fn unfinished_before(status: &LaneStatus) -> u32 {
    let is_edited = status.thread().is_some_and(|thread| thread.is_edited);
    let reply = for_attempt(status, status.next_number());
    unheard(reply.as_ref())
        .filter(|reply| !reply.is_quiet || is_edited)
        .map(|reply| reply.attempt)
        .max()
        .unwrap_or(0)
}

/// Makes a quiet reply cause a turn.
pub fn insist(record: &mut LaneRecord) {
    if let Some(reply) = record.reply.as_mut().filter(|reply| !reply.is_heard) {
        reply.is_quiet = false;
    }
}

/// A reply in one text, for a command, which remembers nothing.
pub fn as_text(reply: &Reply) -> Option<String> {
    let texts = Vec::from_iter(unheard(Some(reply)).map(|reply| &*reply.text));
    laneway_model::if_set(texts.join("\n\n"))
}

/// The attempt has had its say, and so has heard all that it was told. One that only brought a branch
/// up to date leaves a quiet reply to the next.
pub fn mark_heard(record: &mut LaneRecord, attempt: &Attempt) {
    let Some(reply) = &mut record.reply else {
        return;
    };

    if reply.is_quiet && !attempt.phases.contains_key(WORK_PHASE) {
        pass_over(record, attempt);
    } else {
        reply
            .earlier
            .retain(|earlier| earlier.attempt > attempt.number);
        reply.is_heard |= reply.attempt <= attempt.number;
    }
}

/// Leaves a reply that was meant for this attempt to the next.
pub fn pass_over(record: &mut LaneRecord, attempt: &Attempt) {
    if let Some(reply) = record.reply.as_mut().filter(|reply| !reply.is_heard) {
        reply.attempt += u32::from(reply.attempt == attempt.number);
    }
}
