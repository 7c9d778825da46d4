//! The flags for TLS and tokens, at both ends.

use std::path::{Path, PathBuf};

use clap::Args;
use trimtab::{Client, Error, Result};

use super::text;
use crate::server::{Tokens, tls};

#[derive(Args)]
#[command(next_help_heading = "Access options")]
pub(super) struct Access {
    /// Serve HTTPS with the certificate chain in this PEM file
    #[arg(long, env = "TRIMTAB_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, env = "TRIMTAB_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Demand a token from this file. Each line is a role (admin, read, cell or allocator) and a token
    #[arg(long, env = "TRIMTAB_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Access {
    pub(super) fn tls(&self) -> Result<Option<rustls::ServerConfig>> {
        self.tls_cert.as_ref().zip(self.tls_key.as_ref()).map(|(cert, key)| tls::config(cert, key)).transpose()
    }

    pub(super) fn tokens(&self) -> Result<Option<Tokens>> {
        self.token_file.as_ref().map(|path| Tokens::parse(&read_text("token-file", path)?)).transpose()
    }
}

#[derive(Args)]
pub(super) struct Credentials {
    /// The token to present. Prefer the variable, since other users can see a command's arguments
    #[arg(long, global = true, env = "TRIMTAB_TOKEN", hide_env_values = true, help_heading = "Client options")]
    token: Option<String>,
    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, global = true, env = "TRIMTAB_CA_FILE", value_name = "FILE", help_heading = "Client options")]
    ca_file: Option<PathBuf>,
}

impl Credentials {
    pub(super) fn client<'a>(&self, servers: impl IntoIterator<Item = &'a str>) -> Result<Client> {
        self.present(self.ca_file.iter().try_fold(Client::new(servers)?, Client::ca_file)?)
    }

    /// The same for this process's own daemon, where a CA file that is meant for others is no mistake.
    pub(super) fn own_client(&self, url: &str) -> Result<Client> {
        if url.starts_with("https:") { self.client([url]) } else { self.present(Client::new([url])?) }
    }

    fn present(&self, client: Client) -> Result<Client> {
        self.token.iter().map(|token| token.trim()).try_fold(client, Client::token)
    }
}

/// A file that a flag names, in any encoding that a manifest may have. The path is not shown, as it may be a secret given by mistake.
pub(super) fn read_text(flag: &str, path: &Path) -> Result<String> {
    text::read(path).map_err(|fault| Error::invalid(flag, fault.in_file("the file")))
}
