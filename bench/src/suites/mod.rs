//! The groups of rows. Each appends to the rows as it goes, so an interrupted run keeps what
//! it has.

mod compare;
mod fill;
mod in_process;
mod lifetime;
mod neighbours;
mod outage;
mod scale;

use anyhow::{Result, ensure};

use crate::options::Options;
use crate::report::Row;
use crate::systems::{Paddock, System};

pub async fn run(options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let paddock =
        System::Paddock(Paddock { binary: options.paddock_binary()?, threads: options.threads });
    if options.servers.is_empty() {
        compare::run(&paddock, options, rows).await?;
        in_process::run(options, rows).await?;
        if options.selects("lifetime") {
            lifetime::run(&paddock, options, rows).await?;
        }
        if options.selects("scale") {
            scale::run(&paddock, rows).await?;
        }
        outage::run(&paddock, options, rows).await?;
        neighbours::run(&paddock, options, rows).await?;
    } else {
        compare::run_on_given_servers(&paddock, options, rows).await?;
    }
    ensure!(!rows.is_empty(), "no row's name contains any of {:?}", options.filters);
    Ok(())
}
