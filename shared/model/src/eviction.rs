//! Which entries leave a cache that has a size.

/// Each entry has its age mark, its size and its name. Gives those to remove, the oldest first, and how much may be added
/// before it is time to look again. That is at most a tenth of the limit, since others may be adding too.
pub fn choose<When: Ord, Name: Ord>(mut entries: Vec<(When, u64, Name)>, limit: u64) -> (Vec<Name>, u64) {
    let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
    let goal = if total > limit { limit - limit / 10 } else { limit };
    entries.sort_unstable();
    let mut victims = Vec::new();
    for (_, size, name) in entries {
        if total > goal {
            total -= size;
            victims.push(name);
        }
    }
    (victims, (limit - total).min(limit / 10))
}
