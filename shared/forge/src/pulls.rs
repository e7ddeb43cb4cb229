//! Finds, opens and updates a lane's pull request, so that doing it twice leaves one.

use std::time::Duration;

use crate::{Error, Forge, NewPull, Pull, Result};

/// The start of the hidden text that tells a lane's pull request from any other.
pub const SIGN: &str = "<!-- laneway ";

/// How often the forge is asked to open a pull request while it fails.
const TRIES: u32 = 4;

/// How a lane knows its pull request.
pub struct Own<'a> {
    pub branch: &'a str,
    /// The branches that it may be against.
    pub bases: &'a [&'a str],
    pub sign: &'a str,
    /// Its number, if an earlier attempt has opened it.
    pub number: Option<u64>,
}

pub enum Opened {
    New(Pull),
    /// It was there already. If it is open, it is now up to date.
    Found(Pull),
}

/// Finds the branch's pull request whose text has the sign, or an open pull request that a person
/// made. An earlier batch may have used the branch's name.
pub async fn find(forge: &dyn Forge, own: &Own<'_>) -> Result<Option<Pull>> {
    let mut pulls = forge.pulls_from(own.branch, own.bases).await?;
    pulls.retain(|pull| !pull.is_open || pull.branch == own.branch);

    if let Some(number) = own
        .number
        .filter(|&it| pulls.iter().all(|pull| pull.number != it))
    {
        pulls.push(forge.pull(number).await?);
    }

    // What a person has merged into some other branch has yet to reach its base.
    pulls.retain(|pull| {
        pull.merged_as.is_none() || pull.is_stacked() || own.bases.contains(&&*pull.base)
    });

    let is_ours = |pull: &Pull| {
        Some(pull.number) == own.number
            || pull.body.contains(own.sign)
            || (pull.is_open && !pull.body.contains(SIGN))
    };
    let rank = |pull: &Pull| (pull.merged_as.is_some(), pull.is_open, pull.number);
    Ok(pulls.into_iter().filter(is_ours).max_by_key(rank))
}

/// Opens the pull request, or brings it up to date. Laneway's text ends with the sign, and what
/// people write after that stays.
pub async fn open(forge: &dyn Forge, own: &Own<'_>, new: NewPull<'_>) -> Result<Opened> {
    let body = format!("{}\n\n{}", new.body, own.sign);

    if let Some(found) = find(forge, own).await? {
        let is_right = found.body.starts_with(&body) && found.base == new.base;
        if is_right || !found.is_open {
            return Ok(Opened::Found(found));
        }

        let rest = found.body.split_once(own.sign);
        let rest = rest.map_or(format!("\n\n{}", found.body), |(_, rest)| rest.into());
        let body = body + rest.trim_end();

        return match forge.edit_pull(found.number, new.base, Some(&body)).await {
            Err(_) if found.base == new.base => Ok(Opened::Found(found)),
            edited => edited.map(Opened::Found),
        };
    }

    let new = NewPull { body: &body, ..new };
    let mut tries_left = TRIES;

    loop {
        let error = match forge.create_pull(&new).await {
            Ok(pull) => return Ok(Opened::New(pull)),
            Err(error) => error,
        };
        tries_left -= 1;

        // Only the reply may have been lost, or an earlier attempt's request may have come first.
        match find(forge, own).await? {
            Some(pull) => return Ok(Opened::New(pull)),
            None if tries_left > 0 && matches!(error, Error::Unavailable(_)) => {}
            None => return Err(error),
        }

        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Points the open pull requests that are against one branch at another.
pub async fn retarget(forge: &dyn Forge, from: &str, to: &str) -> Result<()> {
    for pull in forge.open_pulls_into(from).await? {
        if pull.base == from {
            forge.edit_pull(pull.number, to, None).await?;
        }
    }

    Ok(())
}
