//! The `trimtab` binary that was built beside this one.

use std::process::{Child, Command, Stdio};

use crate::Result;
use crate::process::signal;

pub struct Program(pub Child);

impl Program {
    pub fn start(arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("trimtab"));
        Ok(Self(command.args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        signal(self.0.id(), "TERM");
        let _ = self.0.wait();
    }
}
