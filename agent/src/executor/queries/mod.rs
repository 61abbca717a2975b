//! Answers the broker's questions. Nothing here changes the cluster, or what the agent holds.

mod dry_run;
mod images;
mod install_check;
mod lookup;
pub(super) mod stream;

use prost::Message;
use towline_proto::v1::{Answer, Directive, Question, Surrender, question::Errand};

use super::Executor;
use crate::{
    facts::{FitError, estimate_fit},
    work::WorkKey,
};

/// Why a query has no answer. The broker shows this after the cluster's name.
#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error(transparent)]
    DryRun(#[from] dry_run::DryRunError),
    #[error(transparent)]
    Lookup(#[from] lookup::LookupError),
    #[error(transparent)]
    InstallCheck(#[from] install_check::InstallCheckError),
    #[error(transparent)]
    Images(#[from] images::ImagesError),
    #[error(transparent)]
    Fit(#[from] FitError),
    #[error("its agent does not know this errand; upgrade it")]
    Unknown,
    #[error("its agent does not hold work {0:?}")]
    NotHeld(String),
    #[error("its agent is removing work {0:?}")]
    BeingRemoved(String),
}

impl Executor {
    pub(super) async fn answer(&self, question: Question) -> Answer {
        match self.try_answer(question).await {
            Ok(answer) => answer,
            Err(error) => Answer {
                error: error.to_string(),
                ..Answer::default()
            },
        }
    }

    async fn try_answer(&self, question: Question) -> Result<Answer, QueryError> {
        match question.errand {
            Some(Errand::DryRun(query)) => Ok(Answer {
                prospects: dry_run::run(self, query).await?,
                ..Answer::default()
            }),
            Some(Errand::Surrender(query)) => self.held_work(&query),
            Some(Errand::Lookup(query)) => Ok(lookup::run(&self.context.secrets, &query).await?),
            Some(Errand::InstallCheck(query)) => Ok(install_check::run(self, &query).await?),
            Some(Errand::ImageQuery(query)) => Ok(images::run(self, &query).await?),
            Some(Errand::FitQuery(query)) => {
                let census = self.context.census.clone();
                let rooms = estimate_fit(census, &self.context.secrets.member, query).await?;
                Ok(Answer {
                    rooms,
                    ..Answer::default()
                })
            }
            None => Err(QueryError::Unknown),
        }
    }

    /// The directive and the bundle of a Work, for a broker that has lost them.
    fn held_work(&self, Surrender { workspace, name }: &Surrender) -> Result<Answer, QueryError> {
        let key = WorkKey::parse(workspace, name);
        let desired =
            key.and_then(|key| Some(self.registry.lock().works.get(&key)?.desired.clone()));
        // As in the hello, what came under an earlier identity does not count as held.
        let desired =
            desired.filter(|desired| desired.identity == self.context.membership.identity);
        let desired = desired.ok_or_else(|| QueryError::NotHeld(name.clone()))?;
        let content = desired
            .content
            .as_ref()
            .ok_or_else(|| QueryError::BeingRemoved(name.clone()))?;
        // A tombstone that is in dispute stands for the directive that was held before it.
        let suspend = desired.directive.suspend && !desired.is_disputed();
        let directive = Directive {
            tombstone: None,
            suspend,
            ..desired.directive.clone()
        }
        .encode_to_vec()
        .into();
        Ok(Answer {
            directive,
            bundle: content.packed.bytes.clone(),
            ..Answer::default()
        })
    }
}
