//! Posts to fleets' webhooks, within bounds, and only to the hosts that the operator allows.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::CONTENT_TYPE;
use hyper::{Request, StatusCode, Uri};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use trimtab_actors::WebhookClient;
use trimtab_schemas::check::{quoted, root_cause};

use super::connections::{pool, system_authorities};
use crate::WebhookPolicy;

const TIMEOUT: Duration = Duration::from_secs(15);
const REPLY_BYTES_MAX: usize = 1024 * 1024;

/// Each host is a name or an address, and may have a port. Without one, every port is allowed.
pub(crate) struct AllowedHosts(pub(crate) Vec<String>);

fn authorities(webhook: &WebhookPolicy) -> Result<RootCertStore, String> {
    static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(system_authorities);
    let Some(pem) = &webhook.authorities else { return Ok(SYSTEM.clone()) };
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    Some(authorities)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| "the webhook's authorities hold no certificate".to_owned())
}

impl AllowedHosts {
    /// The very value that is then connected to, so that no second parser can read another host in it.
    fn target(&self, webhook: &WebhookPolicy) -> Result<Uri, String> {
        let uri: Uri = webhook.url.parse().map_err(|error| format!("the webhook's URL is malformed: {error}"))?;
        let (host, usual_port) =
            (uri.host().unwrap_or_default(), if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let with_port = format!("{host}:{}", uri.port_u16().unwrap_or(usual_port));
        match self
            .0
            .iter()
            .any(|allowed| allowed.eq_ignore_ascii_case(host) || allowed.eq_ignore_ascii_case(&with_port))
        {
            true => Ok(uri),
            false => Err(format!("this daemon allows no webhook at {}; see --allow-webhook-host", quoted(&with_port))),
        }
    }

    async fn exchange(&self, webhook: &WebhookPolicy, body: String) -> Result<Vec<u8>, String> {
        let request = Request::post(self.target(webhook)?).header(CONTENT_TYPE, "application/json");
        let request = request.body(Full::from(body)).map_err(|error| error.to_string())?;
        let reply = pool(authorities(webhook)?).request(request).await;
        let reply = reply.map_err(|error| format!("the webhook cannot be reached: {}", root_cause(&error)))?;
        if reply.status() != StatusCode::OK {
            return Err(format!("the webhook answered with the status {}", reply.status().as_u16()));
        }
        let body = Limited::new(reply.into_body(), REPLY_BYTES_MAX).collect().await;
        Ok(body.map_err(|_| "the webhook's reply was cut short, or is over 1 MiB")?.to_bytes().into())
    }
}

impl WebhookClient for AllowedHosts {
    fn refusal(&self, webhook: &WebhookPolicy) -> Option<String> {
        self.target(webhook).err().or_else(|| authorities(webhook).err())
    }

    fn post<'a>(&'a self, webhook: &'a WebhookPolicy, body: String) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        Box::pin(async move {
            let late = |_| format!("the webhook did not answer within {TIMEOUT:?}");
            tokio::time::timeout(TIMEOUT, self.exchange(webhook, body)).await.map_err(late)?
        })
    }
}
