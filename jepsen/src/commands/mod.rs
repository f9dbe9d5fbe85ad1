//! What each command does, and what it prints.

mod check;
mod output;
mod run;
mod run_external;
mod runtime;
mod shrink;
mod sim;

pub use check::check;
pub use run::run;
pub use run_external::run as run_external;
pub use runtime::block_on;
pub use sim::simulate;
