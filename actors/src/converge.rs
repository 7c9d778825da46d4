//! Passes that a caller asks for. Each is a message to the actors, in turn.

use trimtab_engine::controller::Controller;
use trimtab_engine::reconcile::Counts;
use trimtab_schemas::{ConvergenceReport, Result};

use crate::Families;
use crate::game_server::ServerFamily;
use crate::lrp::LrpFamily;
use crate::object::{ObjectFamily, OwnerCollector, Refresher};
use crate::placement::Placer;
use crate::secret::SecretFamily;
use crate::task::TaskFamily;
use crate::traffic::TrafficFamily;
use crate::unit::UnitFamily;

impl Families {
    /// Runs one pass over every family, or only reports what that would do.
    pub async fn converge(&self, dry_run: bool) -> Result<ConvergenceReport> {
        if !dry_run {
            drop(self.core.admit()?);
        }
        // So that a store that is cut off fails before anything is written.
        self.core.current().await?;
        self.converge_each(dry_run).await.map_err(|error| error.with_unknown_outcome(!dry_run))
    }

    async fn converge_each(&self, dry_run: bool) -> Result<ConvergenceReport> {
        // Those that remove processes, or set their counts, go first.
        let mut failed = 0;
        let objects = self.count::<OwnerCollector>(dry_run, &mut failed).await?
            + self.count::<Refresher>(dry_run, &mut failed).await?
            + self.count::<ObjectFamily>(dry_run, &mut failed).await?;
        let rollouts = self.count::<TrafficFamily>(dry_run, &mut failed).await?;
        let renewed = self.count::<SecretFamily>(dry_run, &mut failed).await?;
        let mut report = self.core.request::<LrpFamily>(dry_run).await?;
        report.rules.updated += renewed;
        report.rules.tasks = self.count::<TaskFamily>(dry_run, &mut failed).await?;
        (report.rules.objects, report.rules.rollouts) = (objects, rollouts);
        report.rules.game_servers = self.count::<ServerFamily>(dry_run, &mut failed).await?;
        report.rules.units = self.count::<UnitFamily>(dry_run, &mut failed).await?;
        report.skipped += failed;
        Ok(report)
    }

    async fn count<C: Controller<Report = Counts>>(&self, dry_run: bool, failed: &mut u64) -> Result<u64> {
        let counts = self.core.request::<C>(dry_run).await?;
        *failed += counts.failed;
        Ok(counts.changed)
    }

    /// Places what is unclaimed now, and says how many instances that was.
    pub async fn place(&self) -> Result<u64> {
        self.core.current().await?;
        self.core.request::<Placer>(false).await
    }
}
