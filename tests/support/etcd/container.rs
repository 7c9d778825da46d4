//! etcd in a container, through testcontainers.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use testcontainers::bollard::models::PortBinding;
use testcontainers::core::{BuildImageOptions, Mount};
use testcontainers::runners::{SyncBuilder, SyncRunner};
use testcontainers::{GenericBuildableImage, GenericImage, Image, ImageExt};

use super::process::{BINARY, Reaper};
use super::say;

pub const CLIENT_PORT: u16 = 2379;
/// Where the official image has it.
const PROGRAM: &str = "/usr/local/bin/etcd";

pub fn engine_answers() -> bool {
    Command::new("docker").arg("info").output().is_ok_and(|output| output.status.success())
}

static IMAGE: LazyLock<GenericImage> = LazyLock::new(|| {
    let official = GenericImage::new("gcr.io/etcd-development/etcd", "v3.5.21");
    let image = if official.clone().pull_image().is_ok() { official } else { build_image() };
    say(&format!("etcd runs in containers, from the image {}:{}", image.name(), image.tag()));
    image
});

/// An image of nothing but the etcd binary and the libraries that it links.
fn build_image() -> GenericImage {
    let output = |program: &Path, argument: &Path| {
        String::from_utf8(Command::new(program).arg(argument).output().unwrap().stdout)
    };
    let version = output(&BINARY, Path::new("--version")).unwrap().split_whitespace().nth(2).unwrap().to_owned();
    let linked = output(Path::new("ldd"), &BINARY).unwrap();
    let libraries = linked.split_whitespace().filter(|word| word.starts_with('/')).map(|path| (Path::new(path), path));

    let mut image = GenericBuildableImage::new("trimtab-test-etcd", version);
    let mut dockerfile = "FROM scratch\n".to_owned();
    for (number, (source, target)) in libraries.chain([(BINARY.as_path(), PROGRAM)]).enumerate() {
        image = image.with_file(source.canonicalize().unwrap(), format!("./file{number}"));
        dockerfile += &format!("COPY file{number} {target}\n");
    }
    let reuse = BuildImageOptions::new().with_skip_if_exists(true);
    image.with_dockerfile_string(dockerfile).build_image_with(reuse).expect("building the etcd image")
}

pub struct Container {
    container: Option<testcontainers::Container<GenericImage>>,
    /// testcontainers cleans up only on drop, which a static or a killed test run never reaches.
    _reaper: Reaper,
}

impl Container {
    /// Publishes the client port on loopback only. `files` are copied to the same paths inside.
    pub fn start(name: &str, network: Option<&str>, port: u16, flags: &[String], files: &[&Path]) -> Self {
        let reaper =
            Reaper::new(r#"docker rm -fv "$1"; [ -z "$2" ] || docker network rm "$2""#, &[name, network.unwrap_or("")]);
        let fixed = [PROGRAM, "--data-dir=/data", "--log-level=error"].map(str::to_owned);
        let binding = PortBinding { host_ip: Some("127.0.0.1".to_owned()), host_port: Some(port.to_string()) };
        let container = off_runtime(|| {
            let mut request = IMAGE
                .clone()
                .with_mapped_port(port, CLIENT_PORT.into())
                .with_container_name(name)
                .with_cmd(fixed.iter().chain(flags))
                .with_host_config_modifier(move |host| {
                    host.port_bindings = Some([(format!("{CLIENT_PORT}/tcp"), Some(vec![binding.clone()]))].into());
                });
            if let Some(network) = network {
                request = request.with_network(network);
            }
            for file in files {
                request = request.with_copy_to(file.to_str().unwrap(), std::fs::read(file).unwrap());
            }
            request.start().expect("starting an etcd container")
        });
        Self { container: Some(container), _reaper: reaper }
    }

    /// On the host's network and with its data in the host's `folder`, so that another container can take its place.
    pub fn on_host(folder: &Path, flags: &[String]) -> Self {
        let name = format!("trimtab-test-{:08x}", fastrand::u32(..));
        let reaper = Reaper::new(r#"docker rm -fv "$1""#, &[&name]);
        let (path, owner) = (folder.to_str().unwrap(), folder.metadata().unwrap());
        let container = off_runtime(|| {
            let request = IMAGE.clone().with_container_name(name).with_mount(Mount::bind_mount(path, path));
            let request = request.with_network("host").with_user(format!("{}:{}", owner.uid(), owner.gid()));
            request
                .with_cmd([PROGRAM].into_iter().chain(flags.iter().map(String::as_str)))
                .start()
                .expect("starting an etcd container")
        });
        Self { container: Some(container), _reaper: reaper }
    }

    pub fn signal(&self, name: &str) {
        let id = self.container.as_ref().unwrap().id();
        assert!(Command::new("docker").args(["kill", "--signal", name, id]).output().unwrap().status.success());
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let container = self.container.take();
        off_runtime(|| drop(container));
    }
}

/// testcontainers' blocking calls may not run on a thread of the test's runtime.
fn off_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}
