//! The flags of `serve` that say how to reach etcd.

use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use trimtab::{Etcd, Result};

use super::access::read_text;
use super::arguments::listed;

#[derive(Args)]
#[command(next_help_heading = "etcd options")]
pub(super) struct EtcdOptions {
    /// Keep the store on etcd. Name every member's URL, separated by commas
    #[arg(long, env = "TRIMTAB_ETCD", value_delimiter = ',', value_name = "URL", conflicts_with = "data_dir")]
    etcd: Vec<String>,
    /// The root of the store's keys [default: /trimtab]
    #[arg(long, env = "TRIMTAB_PREFIX", requires = "etcd")]
    prefix: Option<String>,
    /// Compact etcd's history while leading. That reaches every user of the cluster
    #[arg(long, env = "TRIMTAB_COMPACT", value_parser = BoolishValueParser::new())]
    pub(super) compact: bool,
    /// The cluster's --max-txn-ops [default: 128]
    #[arg(long, env = "TRIMTAB_ETCD_MAX_TXN_OPS", requires = "etcd", value_name = "COUNT")]
    etcd_max_txn_ops: Option<usize>,
    /// Log in as this etcd user
    #[arg(long, env = "TRIMTAB_ETCD_USER", requires_all = ["etcd", "etcd_password_file"], value_name = "NAME")]
    etcd_user: Option<String>,
    /// A file whose first line is that user's password
    #[arg(long, env = "TRIMTAB_ETCD_PASSWORD_FILE", requires = "etcd_user", value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,
}

impl EtcdOptions {
    /// None if no member is named.
    pub(super) fn cluster(&self) -> Result<Option<Etcd>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let mut etcd = self.prefix.iter().fold(Etcd::new(listed(&self.etcd)), Etcd::prefix);
        if let Some((user, path)) = self.etcd_user.as_ref().zip(self.etcd_password_file.as_ref()) {
            etcd = etcd.user(user, read_text("etcd-password-file", path)?.lines().next().unwrap_or_default());
        }
        Ok(Some(self.etcd_max_txn_ops.into_iter().fold(etcd, Etcd::max_txn_ops)))
    }
}
