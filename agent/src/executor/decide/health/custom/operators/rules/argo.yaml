# Argo CD, Rollouts, Workflows, Events and the GitOps Promoter.

kinds: [argoproj.io/Application]
status: Required
checks:
- when: object.status.sync.comparedTo.source.targetRevision != object.spec.source.targetRevision
  then: Progressing
  reason: NotObserved
  message: Argo CD has not yet compared it with this target revision
- when: object.status.conditions.exists(c, c.type == 'ComparisonError')
  then: Progressing
  reason: ComparisonError
  condition: ComparisonError
- when: object.status.operationState.phase in ['Running', 'Terminating']
  then: Progressing
  reason: Syncing
  show: /status/operationState/message
- when: object.status.sync.status != 'Synced'
  then: Progressing
  reason: NotSynced
  message: status.sync.status is
  show: /status/sync/status
- when: object.status.health.status == 'Healthy' && object.status.sync.status == 'Synced'
  then: Healthy
- when: object.status.health.status == 'Suspended'
  then: Progressing
  reason: Paused
  message: one of its resources is suspended
- when: 'true'
  then: Progressing
  reason: NotHealthy
  message: Argo CD does not find it healthy
---
kinds: [argoproj.io/Rollout]
checks:
# With a workloadRef, the template is in a Deployment, which has a generation of its own.
- when: >-
    object.status.workloadObservedGeneration != object.metadata.annotations['rollout.argoproj.io/workload-generation']
  then: Progressing
  reason: NotObserved
  message: its controller has not yet seen the latest change of the workload that it refers to
- when: >-
    object.status.abort ||
    object.status.conditions.exists(c, c.type == 'Progressing' && c.reason == 'ProgressDeadlineExceeded')
  then: Failed
  reason: RolloutAborted
  condition: Progressing
- when: object.status.phase == 'Paused' || size(object.status.pauseConditions) > 0
  then: Progressing
  reason: Paused
  message: it waits at a step
- when: object.status.phase == 'Healthy'
  then: Healthy
---
kinds: [argoproj.io/Workflow, argoproj.io/AnalysisRun, argoproj.io/Experiment]
checks:
- when: object.status.phase in ['Succeeded', 'Successful']
  then: Healthy
- when: object.status.phase in ['Failed', 'Error']
  then: Failed
  reason: RunFailed
  message: status.phase is
  show: /status/phase
---
kinds: [argoproj.io/EventBus, argoproj.io/EventSource, argoproj.io/Sensor]
checks:
- when: object.status.conditions.all(c, c.status == 'True' && c.type != 'Deployed')
  then: Progressing
  reason: NotDeployed
  message: it is not yet deployed
---
kinds: [promoter.argoproj.io/PromotionStrategy, promoter.argoproj.io/ChangeTransferPolicy]
checks:
- when: >-
    object.status.conditions.all(c, c.status != 'False') &&
    (has(object.status.environments) ? object.status.environments : [object.status]).exists(e,
      !has(e.active.dry.sha) || !has(e.proposed.dry.sha) || e.active.dry.sha != e.proposed.dry.sha)
  then: Progressing
  reason: Promoting
  message: a proposed commit is not yet active
---
kinds: [promoter.argoproj.io/*CommitStatus]
checks:
- when: object.status.environments.exists(e, e.phase != 'success')
  then: Progressing
  reason: GateClosed
  message: an environment has not passed it
