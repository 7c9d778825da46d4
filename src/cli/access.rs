//! The flags for TLS, tokens and keys, at both ends.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::BoolishValueParser;
use tokio::sync::watch;
use trimtab::server::{ClientAuthorities, Tokens, client_authorities, tls};
use trimtab::{Client, Error, Result, SecretKeys, Store, crypto};

use super::text;

#[derive(Args)]
#[command(next_help_heading = "Access options")]
pub(super) struct Access {
    /// Serve HTTPS with the certificate chain in this PEM file
    #[arg(long, env = "TRIMTAB_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, env = "TRIMTAB_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Demand a token from this file. Each line is a role (admin, deploy, logs, read, allocator, router or cell:ID), a token, and perhaps name=NAME. SIGHUP reloads it
    #[arg(long, env = "TRIMTAB_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Encrypt secrets with the first key in this file, and decrypt them with any. Each line is 32 bytes in hexadecimal. SIGHUP reloads it
    #[arg(long, env = "TRIMTAB_SECRET_KEY_FILE", value_name = "FILE")]
    secret_key_file: Option<PathBuf>,
    /// At Agones's allocator, take a client certificate in place of a token, if it is in this PEM file or one there has signed it. SIGHUP reloads it
    #[arg(long, env = "TRIMTAB_AGONES_CLIENT_CA", requires_all = ["tls_cert", "agones_allocator"], value_name = "FILE")]
    agones_client_ca: Option<PathBuf>,
    /// Listen beyond loopback even without TLS or tokens
    #[arg(long, env = "TRIMTAB_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
}

/// What the files held when they were last read.
pub(super) struct Secrets {
    pub(super) tls: Option<watch::Sender<tls::Identity>>,
    pub(super) tokens: Option<watch::Sender<Tokens>>,
    pub(super) client_authorities: Option<watch::Sender<ClientAuthorities>>,
}

impl Access {
    fn identity(&self) -> Result<Option<tls::Identity>> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        files.map(|(cert, key)| tls::identity(("tls-cert", cert), ("tls-key", key))).transpose()
    }

    fn tokens(&self) -> Result<Option<Tokens>> {
        self.token_file.as_ref().map(|path| Tokens::parse(&read_text("token-file", path)?)).transpose()
    }

    fn client_authorities(&self) -> Result<Option<ClientAuthorities>> {
        self.agones_client_ca.as_ref().map(|path| client_authorities("agones-client-ca", path)).transpose()
    }

    pub(super) fn secret_keys(&self) -> Result<Option<SecretKeys>> {
        self.secret_key_file.as_ref().map(|path| SecretKeys::parse(&read_text("secret-key-file", path)?)).transpose()
    }

    pub(super) fn read(&self) -> Result<Secrets> {
        Ok(Secrets {
            tls: self.identity()?.map(watch::Sender::new),
            tokens: self.tokens()?.map(watch::Sender::new),
            client_authorities: self.client_authorities()?.map(watch::Sender::new),
        })
    }

    /// Each stays as it was if its file is bad, so that a bad certificate cannot keep a token alive.
    pub(super) fn reload(&self, secrets: &Secrets, store: &Store) {
        replace("the tokens", self.tokens(), |new| drop(secrets.tokens.as_ref().map(|held| held.send_replace(new))));
        replace("the certificate", self.identity(), |new| {
            drop(secrets.tls.as_ref().map(|held| held.send_replace(new)))
        });
        replace("the clients' authorities", self.client_authorities(), |new| {
            drop(secrets.client_authorities.as_ref().map(|held| held.send_replace(new)))
        });
        replace("the secrets' keys", self.secret_keys(), |new| store.secrets().replace_keys(new));
    }

    /// Whoever can call the API can run any command on every cell.
    pub(super) fn allow_listening_on(&self, flag: &str, address: SocketAddr) -> Result<()> {
        let lacks = match (&self.tls_cert, &self.token_file) {
            _ if address.ip().to_canonical().is_loopback() => return Ok(()),
            (Some(_), Some(_)) => return Ok(()),
            (Some(_), None) if flag != "listen" && self.agones_client_ca.is_some() => return Ok(()),
            (Some(_), None) => "--token-file",
            (None, Some(_)) => "--tls-cert and --tls-key",
            (None, None) => "--tls-cert, --tls-key and --token-file",
        };
        if !self.insecure {
            let cause = format!("{} is beyond loopback, so give {lacks}, or else --insecure", address.ip());
            return Err(Error::invalid(flag, cause));
        }
        tracing::warn!("listening beyond loopback without {lacks}");
        Ok(())
    }
}

fn replace<T>(what: &str, read: Result<Option<T>>, install: impl FnOnce(T)) {
    match read {
        Ok(Some(new)) => {
            install(new);
            tracing::info!("reloaded {what}");
        }
        Err(error) => tracing::error!(%error, "kept {what} from before"),
        Ok(None) => {}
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
        // It is read here too, so that a bad one is blamed on its flag.
        self.ca_file.iter().try_for_each(|path| crypto::certificates("ca-file", path).map(drop))?;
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
