//! The `trimtab` binary that was built beside this one.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use trimtab::Client;

use crate::Result;
use crate::api_server::TOKEN;
use crate::authority::Authority;
use crate::process::signal;

pub fn path() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("trimtab"))
}

pub struct Program(pub Child);

impl Program {
    pub fn start(arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(path()?);
        Ok(Self(command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            signal(self.0.id(), "TERM");
        }
        let _ = self.0.wait();
    }
}

/// A daemon with TLS and a token, and otherwise the default flags. Like its peer, it logs no requests.
pub struct Daemon {
    pub url: String,
    pub allocator_url: String,
    pub client: Client,
    program: Program,
}

impl Daemon {
    /// Blocks until it has loaded the store.
    pub fn start(etcd: &str, authority: &Authority) -> Result<Self> {
        Self::start_on("127.0.0.1:0", etcd, authority)
    }

    pub fn start_on(address: &str, etcd: &str, authority: &Authority) -> Result<Self> {
        let ((cert, key), tokens) = (authority.issue("127.0.0.1"), authority.write("tokens", format!("admin {TOKEN}")));
        let files = [("tls-cert", cert), ("tls-key", key), ("token-file", tokens)];
        let [cert, key, tokens] = files.map(|(flag, path)| format!("--{flag}={}", path.display()));
        let mut program = Program::start(&[
            "serve",
            "--listen",
            address,
            "--agones-allocator=127.0.0.1:0",
            "--log-level=warn",
            "--etcd",
            etcd,
            &cert,
            &key,
            &tokens,
        ])?;
        let mut lines = BufReader::new(program.0.stdout.take().ok_or("no output")?).lines();
        let mut next_url = || Some(lines.next()?.ok()?.rsplit(' ').next()?.to_owned());
        let (url, allocator_url) = next_url().zip(next_url()).ok_or("the daemon did not start")?;
        Ok(Self {
            client: Client::new([&url])?.ca_file(&authority.ca_file)?.token(TOKEN)?,
            url,
            allocator_url,
            program,
        })
    }

    pub fn pid(&self) -> u32 {
        self.program.0.id()
    }
}
