//! The group `render` in the namespace `lab`.

use trimtab::{Binding, Group, Member, Place, Result, Unit, UnitKey, UnitStatus, Units};

use super::seconds;
use super::world::World;

pub fn render(min_member: u32) -> Group {
    Group::new("g1", "lab", "render", min_member).timeout(seconds(60))
}

pub fn key() -> UnitKey {
    UnitKey::group("lab", "render")
}

pub fn member(name: &str) -> Member {
    Member::new(name, "lab", name).group("render")
}

/// Workers `w00000` and on, dealt round 50 cells.
pub fn crowd(group: &Group, size: u32) -> Binding {
    Binding::new(group, (0..size).map(|n| Place::new(format!("w{n:05}"), format!("c{}", n % 50))))
}

/// Like `Pending: w1 bound, w2 assumed`.
pub fn standing(status: &UnitStatus) -> String {
    let members: Vec<String> =
        status.members.iter().map(|member| format!("{} {}", member.name, member.placement.unwrap())).collect();
    format!("{}: {}", status.unit.status, members.join(", ")).trim_end().to_owned()
}

impl World {
    pub fn units(&self) -> Units {
        self.store.units()
    }

    pub async fn unit(&self) -> UnitStatus {
        self.units().get_unit_status(&key()).await.unwrap()
    }

    pub async fn standing(&self) -> String {
        standing(&self.unit().await)
    }

    pub async fn add(&self, member: Member) {
        self.units().add_member(&member).await.unwrap();
    }

    pub async fn assume(&self, name: &str, cell: &str) -> Result<Member> {
        self.units().assume_member(&member(name).assumed_on(cell, "s1")).await
    }

    /// Binds these members of the group `g1` to `ash`.
    pub async fn bind(&self, names: &[&str]) -> Result<Unit> {
        self.units().bind_gang(&Binding::new(&render(3), names.iter().map(|name| Place::new(*name, "ash")))).await
    }

    /// The keys that hold anything staged.
    pub async fn staging(&self) -> Vec<String> {
        let all = self.site.dump().await.into_iter();
        all.filter(|(_, value)| String::from_utf8_lossy(&value.bytes).contains(r#""attempt""#))
            .map(|(key, _)| key)
            .collect()
    }
}
