//! The limits that clients, coordinators and workers must agree on.

pub const MIB: usize = 1 << 20;

/// The size of a batch, both as a file and once its aliases and matrices are expanded.
pub const BATCH_BYTES: usize = 256 * MIB;
pub const BATCH_LANES: usize = 1_000_000;
/// The most values in a file, keys among them, and the most in one list or mapping. They bound the
/// memory that reading a file takes.
pub const FILE_VALUES: usize = 12_000_000;
pub const LIST_VALUES: usize = 2 * BATCH_LANES + 2;
pub const NESTING: usize = 32;
pub const ID_BYTES: usize = 200;
pub const TITLE_BYTES: usize = 4096;
pub const BRANCH_BYTES: usize = 1024;
pub const KEY_BYTES: usize = 256;
/// The size of one argument or variable of a command. Linux refuses more.
pub const ARGUMENT_BYTES: usize = 128 * 1024 - 1;
/// The size of one encoded lane, which must fit a gRPC message with room to spare.
pub const LANE_BYTES: usize = 8 * MIB;
pub const MESSAGE_BYTES: usize = 16 * MIB;
/// What a sender aims for when it cuts something large into messages.
pub const PAGE_BYTES: usize = MIB;
/// The size of an open batch's `defaults` as a lane, which its header holds.
pub const TEMPLATE_BYTES: usize = MIB / 8;
pub const PROMPT_BYTES: usize = 4 * MIB;
/// The sizes of a lane's `output` and of a person's reply to it. Both are part of one value in
/// etcd.
pub const OUTPUT_BYTES: usize = MIB / 4;
pub const REPLY_BYTES: usize = MIB / 16;
pub const DOING_BYTES: usize = 200;
pub const RESULT_BYTES: usize = MIB;
/// An attempt's `detail` is cut to this, since the store holds many of them under one key.
pub const DETAIL_BYTES: usize = 2048;
/// The size of an encoded fleet file, which is one value in etcd.
pub const FLEET_BYTES: usize = MIB / 2;
/// The most accounts, pools, locks or secrets that one lane names.
pub const NAMES: usize = 64;
/// The most globs in a lane's `inputs` or `outputs`.
pub const GLOBS: usize = 10_000;
/// The size of a cache key, and of any other hash of content.
pub const HASH_BYTES: usize = 32;
/// The most usage windows of one account.
pub const WINDOWS: usize = 16;
/// The size of a checkpoint, or of the outputs of one lane.
pub const CHECKPOINT_BYTES: u64 = 4 << 30;

pub const LOG_SEGMENT: u64 = MIB as u64;
/// A log keeps this much of its start, and this much of its end.
pub const LOG_KEPT: u64 = 128 * LOG_SEGMENT;

/// The segments that no reader needs once a log has reached segment `newest`.
pub fn cut_log_segments(newest: u64) -> std::ops::Range<u64> {
    let kept = LOG_KEPT / LOG_SEGMENT;
    kept..newest.saturating_sub(kept).max(kept)
}

/// The most changes in one candidate of a merge queue.
pub const CANDIDATE_CHANGES: usize = 256;

/// The default of `merge.parallel`, and its limit.
pub const MERGE_PARALLEL_DEFAULT: u32 = 8;
pub const MERGE_PARALLEL: u32 = 64;

/// The end of a failed check's output that is kept for the change's agent.
pub const FEEDBACK_BYTES: usize = 16 * 1024;

/// An agent's closing words, as its change's record and its pull request have them.
pub const SUMMARY_BYTES: usize = 8 * 1024;

/// The most entries in a lane's `review`, and in its `escalate`.
pub const FURTHER_AGENTS: usize = 5;
/// The most findings that are kept of one review, and the size of each. A lane's record holds them.
pub const FINDINGS: usize = 15;
pub const FINDING_BYTES: usize = 1024;
/// The most refused hosts that are kept of one lane.
pub const REFUSED_HOSTS: usize = 20;

/// The most of a lane's diff that is kept.
pub const DIFF_BYTES: usize = 1 << 20;
/// The most items of the inbox in one answer.
pub const INBOX_ITEMS: u32 = 1000;
