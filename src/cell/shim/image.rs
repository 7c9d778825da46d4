//! Finds a container's image, and pulls it if the engine does not have it.

use bollard::Docker;
use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::models::ImageConfig;
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;

use super::Shim;
use crate::cell::engine::status;
use crate::cell::work::Container;

/// Asked for a name with no tag, the engine would pull every tag.
fn tag_to_add(image: &str) -> Option<String> {
    (!image.rsplit('/').next()?.contains([':', '@'])).then(|| "latest".to_owned())
}

/// The first part of a name is a registry only if it could be a host's.
fn registry(image: &str) -> Option<String> {
    let (first, _) = image.split_once('/')?;
    (first.contains(['.', ':']) || first == "localhost").then(|| first.to_owned())
}

pub(super) async fn find(
    docker: &Docker,
    shim: &Shim,
    Container { image, credentials, .. }: &Container,
) -> Result<ImageConfig, Error> {
    let inspect = async || docker.inspect_image(image).await.map(|found| found.config.unwrap_or_default());
    match inspect().await {
        Err(error) if status(&error) == Some(404) => {}
        found => return found,
    }
    shim.log.borrow_mut().say(&format!("pulling {image}"));
    let options =
        CreateImageOptions { from_image: Some(image.clone()), tag: tag_to_add(image), ..CreateImageOptions::default() };
    let credentials = credentials.clone().map(|[username, password]| DockerCredentials {
        username: Some(username),
        password: Some(password),
        serveraddress: registry(image),
        ..DockerCredentials::default()
    });
    docker.create_image(Some(options), None, credentials).try_for_each(async |_progress| Ok(())).await?;
    inspect().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_no_tag() {
        let read = |image| (registry(image), tag_to_add(image).is_some());
        assert_eq!(read("registry.example:5000/team/web"), (Some("registry.example:5000".to_owned()), true));
        assert_eq!(read("team/web:1"), (None, false));
        assert_eq!(read("web@sha256:00"), (None, false));
    }
}
