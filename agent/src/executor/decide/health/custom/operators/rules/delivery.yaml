# Controllers that deliver or run things.

# Each of these sums its conditions up in Ready, so no other is evidence.
kinds:
- '*.toolkit.fluxcd.io/*'
- '*.knative.dev/*'
- cert-manager.io/*
- external-secrets.io/*Store
- external-secrets.io/ExternalSecret
- keda.sh/Scaled*
- serving.kserve.io/InferenceService
checks:
- when: object.status.conditions.all(c, c.status == 'True' && !(c.type in ['Ready', 'Stalled', 'Reconciling']))
  then: Progressing
  reason: NotReady
  message: it has no Ready condition yet
---
# Flux only reads such a repository's address, when a chart needs it.
kinds: [source.toolkit.fluxcd.io/HelmRepository]
status: Optional
only: object.spec.type == 'oci'
---
# A canary fails for a revision of its target, which its status does not name. So it only holds the Work.
kinds: [flagger.app/Canary]
checks:
- when: object.status.phase in ['Initialized', 'Succeeded']
  then: Healthy
- when: has(object.status.phase)
  then: Progressing
  reason: NotPromoted
  condition: Promoted
  message: status.phase is
  show: /status/phase
---
kinds: [tekton.dev/*Run]
checks:
- when: object.status.conditions.exists(c, c.type == 'Succeeded' && c.status == 'False')
  then: Failed
  reason: RunFailed
  condition: Succeeded
---
kinds: [kubeflow.org/*Job]
checks:
- when: object.status.conditions.exists(c, c.type == 'Failed' && c.status == 'True')
  then: Failed
  reason: RunFailed
  condition: Failed
---
kinds: [velero.io/Backup, velero.io/Restore]
checks:
- when: object.status.phase in ['Failed', 'PartiallyFailed', 'FailedValidation']
  then: Failed
  reason: RunFailed
  message: status.phase is
  show: /status/phase
---
kinds: [velero.io/BackupStorageLocation]
status: Required
---
kinds: [work.karmada.io/*ResourceBinding]
checks:
- when: >-
    object.status.conditions.exists(c, c.type == 'FullyApplied' && c.status == 'True') &&
    object.status.aggregatedStatus.all(member, member.applied && member.health != 'Unhealthy')
  then: Healthy
---
kinds: [operators.coreos.com/Subscription]
checks:
# An upgrade that waits for a person's approval leaves the installed version running.
- when: >-
    object.spec.installPlanApproval == 'Manual' && object.status.state == 'UpgradePending' &&
    object.status.installedCSV != '' &&
    object.status.conditions.all(c, c.status != 'True' || c.reason == 'RequiresApproval')
  then: Healthy
---
kinds: [apps.openshift.io/DeploymentConfig]
checks:
- when: object.status.conditions.exists(c, c.type == 'Progressing' && c.status == 'Unknown')
  then: Progressing
  reason: RollingOut
  condition: Progressing
- when: object.spec.replicas == 0 && object.status.replicas == 0
  then: Healthy
---
# It stays Ready on the last model while a new one loads, or cannot.
kinds: [serving.kserve.io/InferenceService]
checks:
- when: "!(object.status.modelStatus.transitionStatus in ['', 'UpToDate'])"
  then: Progressing
  reason: ModelNotLoaded
  message: status.modelStatus.transitionStatus is
  show: /status/modelStatus/transitionStatus
---
kinds: [flink.apache.org/FlinkDeployment, flink.apache.org/FlinkSessionJob]
checks:
- when: has(object.spec.job) && !(object.status.jobStatus.state in ['RUNNING', 'FINISHED'])
  then: Progressing
  reason: JobNotRunning
  message: its job is
  show: /status/jobStatus/state
---
# A count of zero is left out.
kinds: [ray.io/RayCluster]
checks:
- when: >-
    object.status.desiredWorkerReplicas > 0 &&
    !has(object.status.availableWorkerReplicas) && !has(object.status.readyWorkerReplicas)
  then: Progressing
  reason: RollingOut
  message: none of its workers is available
