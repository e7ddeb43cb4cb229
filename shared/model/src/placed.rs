//! Where an attempt ran, and why there.

use laneway_proto::Placed;

pub fn is_remote(placed: Placed) -> bool {
    match placed {
        Placed::LocalAsAsked
        | Placed::LocalHadRoom
        | Placed::LocalNoProvider
        | Placed::LocalRemoteMax
        | Placed::LocalBudget => false,
        Placed::RemoteAsAsked
        | Placed::RemoteTooLarge
        | Placed::RemoteNoRoom
        | Placed::RemoteLowMemory => true,
    }
}

pub fn place(placed: Placed) -> &'static str {
    if is_remote(placed) { "remote" } else { "local" }
}

pub fn reason(placed: Placed) -> &'static str {
    match placed {
        Placed::LocalAsAsked => "it has `place: local`",
        Placed::LocalHadRoom => "a standing worker had room",
        Placed::LocalNoProvider => "no provider could take it",
        Placed::LocalRemoteMax => "the most sandboxes allowed were in use",
        Placed::LocalBudget => "the budget refused it a sandbox",
        Placed::RemoteAsAsked => "it has `place: remote`",
        Placed::RemoteTooLarge => "it is larger than every standing worker",
        Placed::RemoteNoRoom => "no standing worker had room",
        Placed::RemoteLowMemory => "no standing worker had 4 GiB of memory free",
    }
}
