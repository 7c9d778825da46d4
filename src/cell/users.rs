//! Whom a plain process runs as.

use serde::{Deserialize, Serialize};
use trimtab_schemas::check::quoted;
use uzers::os::unix::UserExt;

use super::Options;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct User {
    pub(super) uid: u32,
    pub(super) gid: u32,
    /// Its name and its home, if the machine knows it.
    account: Option<(String, String)>,
}

impl User {
    /// These replace the cell's own.
    pub(super) fn environment(&self) -> [(String, String); 2] {
        let (name, home) = self.account.clone().unwrap_or_else(|| (self.uid.to_string(), "/".to_owned()));
        [("USER".to_owned(), name), ("HOME".to_owned(), home)]
    }

    /// Whether its group is one that the machine knows and has not given it. One such as `docker` is as good as root.
    fn borrows_group(&self) -> bool {
        let groups = uzers::get_user_by_uid(self.uid).and_then(|account| account.groups()).unwrap_or_default();
        uzers::get_group_by_gid(self.gid).is_some() && groups.iter().all(|group| group.gid() != self.gid)
    }

    /// Reads `USER` or `USER:GROUP`. A number needs no account, and is its own group if it has none.
    fn look_up(text: &str) -> Result<Self, String> {
        // To the system, the highest number means "leave it as it is".
        let number = |text: &str| text.parse::<u32>().ok().filter(|number| *number != u32::MAX);
        let (user, group) = text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
        let account = number(user).map_or_else(|| uzers::get_user_by_name(user), uzers::get_user_by_uid);
        let uid = account.as_ref().map(uzers::User::uid).or(number(user));
        let uid = uid.ok_or_else(|| format!("this machine has no user {}", quoted(user)))?;
        let gid = match group {
            Some(group) => number(group)
                .or_else(|| Some(uzers::get_group_by_name(group)?.gid()))
                .ok_or_else(|| format!("this machine has no group {}", quoted(group)))?,
            None => account.as_ref().map_or(uid, uzers::User::primary_group_id),
        };
        let account = account.map(|it| (it.name().display().to_string(), it.home_dir().display().to_string()));
        Ok(Self { uid, gid, account })
    }
}

pub(super) fn may_switch(options: &Options) -> bool {
    options.enforce_limits && rustix::process::geteuid().is_root()
}

/// The user that an action names, if the operator allows what it would then run as.
pub(super) fn choose(options: &Options, named: Option<&str>) -> Result<Option<User>, String> {
    if named.is_some() && !may_switch(options) {
        return Err("this cell cannot set a user, which takes root and --enforce-limits".to_owned());
    }
    let user = named.map(User::look_up).transpose()?;
    let is_root = user.as_ref().map_or(rustix::process::geteuid().is_root(), |user| user.uid == 0 || user.gid == 0);
    match is_root && options.deny_root {
        true => {
            Err("this cell runs no plain process as root (--deny-root), so give the action another user".to_owned())
        }
        false if options.deny_root && user.as_ref().is_some_and(User::borrows_group) => {
            Err("this cell gives a user none of the machine's groups but its own (--deny-root)".to_owned())
        }
        false => Ok(user),
    }
}
