//! Where an attempt ran, and why there.

use laneway_proto::Placed;

pub fn is_remote(placed: Placed) -> bool {
    place(placed) == "remote"
}

pub fn place(placed: Placed) -> &'static str {
    words(placed).0
}

pub fn reason(placed: Placed) -> &'static str {
    words(placed).1
}

fn words(placed: Placed) -> (&'static str, &'static str) {
    match placed {
        Placed::LocalAsAsked => ("local", "it has `place: local`"),
        Placed::LocalHadRoom => ("local", "a standing worker had room"),
        Placed::LocalNoProvider => ("local", "no provider could take it"),
        Placed::LocalRemoteMax => ("local", "the most sandboxes allowed were in use"),
        Placed::LocalBudget => ("local", "the budget refused it a sandbox"),
        Placed::RemoteAsAsked => ("remote", "it has `place: remote`"),
        Placed::RemoteTooLarge => ("remote", "it is larger than every standing worker"),
        Placed::RemoteNoRoom => ("remote", "no standing worker had room"),
        Placed::RemoteLowMemory => ("remote", "no standing worker had 4 GiB of memory free"),
    }
}
