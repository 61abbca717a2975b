//! `freeze` and `thaw`: hold every change to some clusters, or of a Work.

use clap::{ArgGroup, Args, builder::NonEmptyStringValueParser};
use towline_common::model::text::count;
use towline_proto::v1;

use crate::{
    args,
    client::Client,
    error::Result,
    terminal,
    view::{self, freezes},
};

#[derive(Args)]
#[command(group(ArgGroup::new("scope").required(true).multiple(true)))]
struct ScopeFlags {
    /// Every Work on every cluster
    #[arg(long, group = "scope", conflicts_with_all = ["selector", "cluster", "work"])]
    all: bool,
    /// The clusters that have these labels, now or later
    #[arg(short = 'l', long, group = "scope", value_parser = args::selector_text)]
    selector: Option<String>,
    /// This cluster
    #[arg(
        long,
        group = "scope",
        conflicts_with = "selector",
        value_name = "NAME"
    )]
    #[arg(value_parser = args::cluster_name)]
    cluster: Option<String>,
    /// This Work: everywhere, or only on the clusters of -l or --cluster
    #[arg(long, group = "scope", value_name = "NAME", value_parser = args::work_name)]
    work: Option<String>,
}

impl From<ScopeFlags> for v1::FreezeScope {
    fn from(flags: ScopeFlags) -> Self {
        Self {
            all: flags.all,
            cluster: flags.cluster.unwrap_or_default(),
            label_selector: flags.selector.unwrap_or_default(),
            work: flags.work.unwrap_or_default(),
        }
    }
}

#[derive(Args)]
pub(super) struct Freeze {
    #[command(flatten)]
    scope: ScopeFlags,
    /// Say why, to all whose changes it holds
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: String,
    /// Also stop the repair of drift, so that an edit by hand stays
    #[arg(long)]
    stop_repair: bool,
    /// End by itself after this long [default: at `towline thaw`]
    #[arg(long = "for", value_name = "DURATION", value_parser = args::duration_text)]
    duration: Option<String>,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
}

impl Freeze {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let request = v1::SetFreezeRequest {
            workspace: client.workspace(),
            scope: Some(self.scope.into()),
            reason: self.reason,
            stop_repair: self.stop_repair,
            duration: self.duration.unwrap_or_default(),
            validate_only: self.dry_run,
        };
        let response = client
            .call(async |api| api.holds().set_freeze(request).await)
            .await?;
        for warning in &response.warnings {
            terminal::warn(warning);
        }
        let freeze = response.freeze.unwrap_or_default();
        let scope = freezes::scope(&freeze.scope.clone().unwrap_or_default());
        let done = format!("frozen until {}", freezes::end(&freeze));
        terminal::say(&view::outcome(&scope, &done, self.dry_run))?;
        let repair = if freeze.stop_repair {
            "drift is not repaired"
        } else {
            "drift is still repaired, unless you add --stop-repair"
        };
        let clusters = count(response.clusters, "cluster");
        terminal::note(&format!("it holds {clusters}; {repair}"));
        Ok(())
    }
}

#[derive(Args)]
pub(super) struct Thaw {
    #[command(flatten)]
    scope: ScopeFlags,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
}

impl Thaw {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let scope = v1::FreezeScope::from(self.scope);
        let request = v1::ThawRequest {
            workspace: client.workspace(),
            scope: Some(scope.clone()),
            validate_only: self.dry_run,
        };
        let response = client
            .call(async |api| api.holds().thaw(request).await)
            .await?;
        let name = freezes::scope(&scope);
        terminal::say(&view::outcome(&name, "thawed", self.dry_run))?;
        terminal::note(&match response.remaining {
            0 => "no other freeze remains".into(),
            1 => "1 other freeze remains; see `towline get freezes`".into(),
            many => format!("{many} other freezes remain; see `towline get freezes`"),
        });
        Ok(())
    }
}
