//! What each command does, and what it prints.

mod check;
mod output;
mod run;
mod shrink;
mod sim;

pub use check::check;
pub use run::run;
pub use sim::simulate;
