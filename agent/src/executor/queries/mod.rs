//! Answers the broker's questions. Nothing here changes the cluster, or what the agent holds.

mod apply;
mod dry_run;
mod prospect;
mod prune;
mod stream;

use prost::Message;
use towline_proto::v1::{Answer, Directive, Question, Surrender, question::Errand};

use super::Executor;
use crate::work::WorkKey;

impl Executor {
    async fn answer(&self, question: Question) -> Answer {
        let answer = match question.errand {
            Some(Errand::DryRun(query)) => {
                dry_run::run(self, query).await.map(|prospects| Answer {
                    prospects,
                    ..Answer::default()
                })
            }
            Some(Errand::Surrender(query)) => self.held_work(&query),
            None => Err("its agent does not know this errand; upgrade it".into()),
        };
        answer.unwrap_or_else(|error| Answer {
            error,
            ..Answer::default()
        })
    }

    fn held_work(&self, Surrender { workspace, name }: &Surrender) -> Result<Answer, String> {
        let key = WorkKey::parse(workspace, name);
        let desired =
            key.and_then(|key| Some(self.registry.lock().works.get(&key)?.desired.clone()));
        // As in the hello, what came under an earlier identity does not count as held.
        let desired =
            desired.filter(|desired| desired.identity == self.context.membership.identity);
        let desired = desired.ok_or_else(|| format!("its agent does not hold work {name:?}"))?;
        let content = desired
            .content
            .as_ref()
            .ok_or_else(|| format!("its agent is removing work {name:?}"))?;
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
