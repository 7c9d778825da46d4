//! The flags that say where a store is kept.

use std::path::PathBuf;

use clap::Args;
use trimtab::{Error, ErrorCode, FieldError, Result, Store, StoreBuilder};

pub(super) const DATA_DIR: &str = "trimtab-data";

#[derive(Args)]
#[command(next_help_heading = "Storage options")]
pub(super) struct Storage {
    /// The folder of a local store. A daemon's default is trimtab-data
    #[arg(long, env = "TRIMTAB_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[cfg(feature = "etcd")]
    #[command(flatten)]
    etcd: super::etcd::EtcdOptions,
}

impl Storage {
    pub(super) fn data_dir(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| DATA_DIR.into())
    }

    pub(super) fn is_named(&self) -> bool {
        #[cfg(feature = "etcd")]
        if self.etcd.is_named() {
            return true;
        }
        self.data_dir.is_some()
    }

    /// Whether a failure to open may pass with no change to the flags.
    #[cfg_attr(not(feature = "etcd"), expect(unused_variables, reason = "a local store opens at once or not at all"))]
    pub(super) fn may_yet_open(&self, error: &Error) -> bool {
        #[cfg(feature = "etcd")]
        if self.etcd.is_named() {
            return super::etcd::may_pass(error);
        }
        false
    }

    pub(super) async fn open(&self, builder: StoreBuilder) -> Result<Store> {
        #[cfg(feature = "etcd")]
        if let Some(etcd) = self.etcd.cluster()? {
            return builder.open_etcd(etcd).await.map_err(super::etcd::with_advice).map_err(in_flags);
        }
        builder.open_local(self.data_dir()).await.map_err(in_flags)
    }
}

/// Blames flags, where the library blames its settings.
fn in_flags(error: Error) -> Error {
    if error.code() != ErrorCode::Invalid || error.fields().is_empty() {
        return error;
    }
    let blame = |fault: &FieldError| {
        let flag = match fault.field.as_str() {
            "endpoints" => "etcd".to_owned(),
            field @ ("max_txn_ops" | "quota_bytes") => format!("etcd-{field}"),
            field => field.to_owned(),
        };
        FieldError::new(flag.replace('_', "-"), &fault.cause)
    };
    Error::invalid_fields(error.fields().iter().map(blame).collect())
}
