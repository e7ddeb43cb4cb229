//! Chooses the entries that leave a cache of limited size.

/// Takes each entry's time of use, size and name. Returns the names to remove, oldest first, and
/// how many bytes may be added before the next look.
///
/// That allowance is at most a tenth of the limit, since other processes may be adding too.
pub fn choose<When: Ord, Name: Ord>(
    mut entries: Vec<(When, u64, Name)>,
    limit: u64,
) -> (Vec<Name>, u64) {
    let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
    let goal = if total > limit {
        limit - limit / 10
    } else {
        limit
    };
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
