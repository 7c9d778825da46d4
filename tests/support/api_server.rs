//! The command for a kube-apiserver on loopback. The benchmarks use this too.

use std::path::Path;
use std::process::Command;

pub const TOKEN: &str = "test-token";

/// It runs in `folder`, and leaves a certificate there as `apiserver.crt` unless a later flag gives it one.
pub fn command(programs: &Path, folder: &Path, port: u16, etcd: &str) -> Command {
    let key = rcgen::KeyPair::generate().expect("a key");
    let tokens = format!("{TOKEN},admin,1,system:masters\n");
    for (name, text) in [("sa.key", key.serialize_pem()), ("sa.pub", key.public_key_pem()), ("tokens.csv", tokens)] {
        std::fs::write(folder.join(name), text).expect("a temporary file");
    }
    let flags = format!(
        "--etcd-servers={etcd} --etcd-compaction-interval=0 --secure-port={port}
         --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=.
         --token-auth-file=tokens.csv --authorization-mode=AlwaysAllow --service-account-key-file=sa.pub
         --service-account-signing-key-file=sa.key --service-account-issuer=https://127.0.0.1:{port}
         --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount,NamespaceLifecycle"
    );
    let mut command = Command::new(programs.join("kube-apiserver"));
    command.env_clear().args(flags.split_whitespace()).current_dir(folder);
    command
}
