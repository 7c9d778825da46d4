//! Images made of busybox, and a real registry on loopback to pull them from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::etcd::process::{Process, Reaper, fetched, free_port};

pub static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| fetched("scripts/fetch-registry"));

pub const USERNAME: &str = "shop";
pub const PASSWORD: &str = "pull-me";
const PASSWORD_HASH: &str = "$2b$04$ZmyJFXjfWauGzenMXP9rxeZKYmWgxMMSvDWKHzJy7eXLySZABJYcO";

/// Runs a script, whose arguments are `$1` and so on, and gives its output.
#[track_caller]
pub fn sh(script: &str, arguments: &[&str]) -> String {
    let output = Command::new("sh").args(["-ec", script, "sh"]).args(arguments).output().expect("sh");
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Gives an engine an image of busybox, whose containers have the label `trimtab.test=MARK`. `docker` is its command.
pub fn import(docker: &str, image: &str, mark: &str) {
    let script = r#"root=$(mktemp -d); trap 'rm -r "$root"' EXIT; chmod 755 "$root"; mkdir -m 1777 "$root/tmp"; mkdir "$root/bin"
        cp "$4/busybox" "$root/bin"; echo "$2" >"$root/image"
        for name in $("$4/busybox" --list | grep -vx busybox); do ln -s busybox "$root/bin/$name"; done
        tar -C "$root" -c . | $1 import -c "LABEL trimtab.test=$3" -c 'CMD ["cat", "/image"]' - "$2""#;
    sh(script, &[docker, image, mark, &TOOLS.to_string_lossy()]);
}

/// Removes the containers and images with that label when it is dropped.
pub fn reaper(mark: &str) -> Reaper {
    let script = r#"docker rm -fv $(docker ps -aq -f "label=$1"); docker rmi -f $(docker images -q -f "label=$1")"#;
    Reaper::new(script, &[&format!("trimtab.test={mark}")])
}

/// A line in this format for each container with that label, running or not.
pub fn containers(mark: &str, format: &str) -> Vec<String> {
    sh(r#"docker ps -a -f "label=trimtab.test=$1" --format "$2""#, &[mark, format]).lines().map(str::to_owned).collect()
}

pub struct Registry {
    pub address: String,
    needs_password: bool,
    _reaper: Reaper,
    _process: Process,
}

impl Registry {
    pub fn start(needs_password: bool) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let _process = Process::start_in(|folder: &Path| {
            let place = folder.display();
            let mut settings = format!(
                "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {place}}}}}\nhttp: {{addr: '{address}'}}\n"
            );
            if needs_password {
                settings += &format!("auth: {{htpasswd: {{realm: test, path: {place}/users}}}}\n");
            }
            std::fs::write(folder.join("users"), format!("{USERNAME}:{PASSWORD_HASH}\n")).unwrap();
            std::fs::write(folder.join("settings.yaml"), settings).unwrap();
            let mut registry = Command::new(TOOLS.join("docker-registry"));
            registry.arg("serve").arg(folder.join("settings.yaml"));
            registry
        });
        let started = Instant::now();
        while std::net::TcpStream::connect(&address).is_err() {
            assert!(started.elapsed() < Duration::from_secs(60), "the registry did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        Self { _reaper: reaper(&address), address, needs_password, _process }
    }

    /// Publishes an image that the engine then does not have, and gives its full name.
    pub fn publish(&self, name: &str) -> String {
        let image = format!("{}/{name}", self.address);
        import("docker", &image, &self.address);
        let script = r#"export DOCKER_CONFIG=$(mktemp -d); trap 'rm -r "$DOCKER_CONFIG"' EXIT
            [ "$2" = false ] || echo "$5" | docker login -u "$4" --password-stdin "$3"; docker push "$1"; docker rmi "$1""#;
        sh(script, &[&image, &self.needs_password.to_string(), &self.address, USERNAME, PASSWORD]);
        image
    }

    pub fn containers(&self, format: &str) -> Vec<String> {
        containers(&self.address, format)
    }
}
