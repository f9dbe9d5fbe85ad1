//! How a work queue is laid out in the tree.
//!
//! Each job is a persistent sequential node, and the jobs of one queue have one parent. A job that
//! a worker has taken has an ephemeral child, so it becomes free again when that worker's session
//! ends.

/// What comes before the number in a job's name.
pub const JOB_PREFIX: &str = "job-";

/// The name of the child that marks a job as taken.
pub const TAKEN: &str = "taken";

/// The most jobs of one queue that can be taken at once. Taking a job walks past all of them.
pub const MAX_TAKEN_JOBS: usize = 10_000;
