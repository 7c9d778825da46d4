//! `trimtab ports`.

use clap::{Args, Subcommand};
use trimtab::describe::layout::titled;
use trimtab::{PortPool, json};
use trimtab_schemas::DEFAULT_RANGE;

use super::failure::Outcome;
use super::{Context, tables};

#[derive(Args)]
pub(super) struct Pool {
    /// The pool's cell
    cell_id: String,
    /// The pool's range
    #[arg(long, default_value = DEFAULT_RANGE)]
    range: String,
}

#[derive(Args)]
pub(super) struct Holder {
    #[command(flatten)]
    pool: Pool,
    /// Names the set of ports. All its holders get the same ones
    owner: String,
    /// Names one holder. The default is the owner's name
    #[arg(long = "holder", value_name = "ID")]
    id: Option<String>,
}

impl Holder {
    fn names(&self) -> [&str; 4] {
        [&self.pool.cell_id, &self.pool.range, &self.owner, self.id.as_ref().unwrap_or(&self.owner)]
    }
}

#[derive(Subcommand)]
pub(super) enum PortsCommand {
    /// Show what is free, and which record holds each of the rest
    Show(Pool),
    /// Take the lowest free ports, and print them
    Allocate {
        #[command(flatten)]
        holder: Holder,
        /// How many
        #[arg(long, default_value_t = 1)]
        count: usize,
        /// They must be adjacent
        #[arg(long)]
        contiguous: bool,
    },
    /// Record ports that were chosen elsewhere
    SetUsed {
        #[command(flatten)]
        holder: Holder,
        /// The ports
        #[arg(required = true, value_delimiter = ',', value_name = "PORT")]
        ports: Vec<u16>,
    },
    /// Drop a holder, and with the last one free the ports
    Release(Holder),
}

pub(super) async fn run(context: &Context, command: PortsCommand) -> Outcome {
    let client = &context.client;
    let ports = match command {
        PortsCommand::Show(Pool { cell_id, range }) => {
            return context.format.show(&client.get_port_pool(&cell_id, &range).await?, render);
        }
        PortsCommand::Allocate { holder, count, contiguous } => {
            let [cell, range, owner, id] = holder.names();
            client.allocate_ports(cell, range, owner, id, count, contiguous).await?
        }
        PortsCommand::SetUsed { holder, ports } => {
            let [cell, range, owner, id] = holder.names();
            client.set_ports_used(cell, range, owner, id, &ports).await?
        }
        PortsCommand::Release(holder) => {
            let [cell, range, owner, id] = holder.names();
            client.release_ports(cell, range, owner, id).await.map(|()| Vec::new())?
        }
    };
    context.format.show(&json!({"ports": ports}), |_| ports.iter().map(|port| format!("{port}\n")).collect::<String>())
}

fn render(PortPool { cell_id, range, free, held, .. }: &PortPool) -> String {
    let rows = held
        .chunk_by(|a, b| a.key == b.key)
        .map(|same| [tables::runs(&same.iter().map(|held| held.port).collect::<Vec<_>>()), same[0].key.clone()]);
    format!(
        "{} ({}-{}) on {cell_id}: {free} free\n\n{}",
        range.name,
        range.min,
        range.max,
        titled(["PORTS", "HELD BY"], rows)
    )
}
