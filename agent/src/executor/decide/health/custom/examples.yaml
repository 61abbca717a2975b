# Conditions.
kind: example.test/Widget
examples:
- {is: Healthy, conditions: Ready=True ExtrasReady=False}
- {is: Healthy, conditions: ready=true}
- {is: Healthy, status: {conditions: [{type: READY, status: true}]}}
- {is: Healthy, status: {conditions: {Ready: {status: 'True'}}}}
- {is: Healthy, conditions: ACK.ResourceSynced=True ACK.Terminal=False}
- {is: Healthy, conditions: Available=True UpgradeAvailable=False Upgradeable=False}
- {is: Healthy, conditions: Available=True Progressing=True/NewReplicaSetAvailable}
- {is: Healthy, conditions: Degraded=False Progressing=False}
- {is: Healthy, conditions: Running=True/Successful Failure=False}
- {is: Progressing, conditions: Running=True/Running}
- {is: Progressing/Cold, status: {conditions: {ready: {status: false, reason: Cold}}}}
- {is: Progressing/NotReady, conditions: Ready=Unknown Available=True}
- {is: Progressing/Quota, conditions: Ready=True Synced=False/Quota}
- {is: Progressing/HasErrors, conditions: HasErrors=True Ready=True}
- {is: Progressing, conditions: Degraded=True Available=True}
- {is: Progressing, conditions: Available=True StorageReady=False}
- {is: Progressing, conditions: Available=True Progressing=False/ProgressDeadlineExceeded}
- {is: Progressing, conditions: PartiallyReady=True}
- {is: Progressing/UnknownStatus, conditions: Initialized=True Failed=False}
- is: Progressing/UnknownStatus
  status: {conditions: [{type: Ready, status: 'True', lastTransitionTime: '1970-01-01T00:00:00Z'}]}
---
# Histories.
kind: example.test/Widget
examples:
- {is: Healthy, conditions: initializing=True ready=True}
- {is: Healthy, conditions: ready=True error=True ready=True}
- {is: Healthy, conditions: Ready=False Ready=True}
- {is: Healthy, status: {conditions: [{type: Failed}, {type: Ready}]}}
- {is: Progressing, conditions: ready=True initializing=True ready=True error=True}
- {is: Progressing, conditions: Ready=True Ready=False}
- is: Healthy
  status:
    conditions:
    - {type: ReconcileSuccess, status: 'True', lastTransitionTime: '2025-01-02T00:00:00Z'}
    - {type: ReconcileError, status: 'True', lastTransitionTime: '2025-01-01T00:00:00Z'}
---
# Phases, flags, errors and parts.
kind: example.test/Widget
examples:
- {is: Healthy, status: {state: ClusterRunning}}
- {is: Healthy, status: {DatabaseStatus: UP_TO_DATE}}
- {is: Healthy, status: {phase: ProvisioningSucceeded}}
- {is: Healthy, status: Running}
- {is: Healthy, status: {ready: 'true'}}
- {is: Healthy, status: {lastOperation: {state: Succeeded}}}
- {is: Healthy, status: {phase: Ready, tlsStatus: Disabled, lastBackupStatus: Failed, history: [{phase: Failed}]}}
- {is: Progressing, status: {phase: not-ready}}
- {is: Progressing, status: {phase: WaitingForReady}}
- {is: Progressing, status: {phase: Running, lastOperationStatus: UpdateFailed}}
- {is: Progressing, status: {phase: Running, shards: {a: {state: error}}}}
- {is: Progressing, status: {phase: Upgrading}, conditions: Ready=True}
- {is: Progressing/Error, status: {phase: Active, errors: [{message: no such bucket}]}}
- {is: Progressing/Paused, status: {state: paused}}
- {is: Progressing/UnknownStatus, status: {phase: Brewing, replicas: 1, readyReplicas: 1}}
---
# Counts, generations and pauses.
kind: example.test/Widget
examples:
- {is: Healthy, spec: {replicas: 2}, status: {readyReplicas: 2}}
- {is: Healthy, spec: {replicas: 4}, status: {readyReplicas: 4, updatedReplicas: 1, expectedUpdatedReplicas: 1}}
- {is: Progressing/RollingOut, spec: {replicas: 2}, status: {phase: Running, readyReplicas: 1}}
- {is: Progressing/RollingOut, spec: {replicas: 2}, status: {replicas: 3, readyReplicas: 3, updatedReplicas: 2}}
- {is: Progressing/RollingOut, status: {ready: 1/3}}
- {is: Healthy, generation: 3, status: {observedGeneration: 5f7c9d, phase: Ready}}
- {is: Progressing/NotObserved, generation: 3, status: {observedGeneration: '2', phase: Ready}}
- {is: Progressing/NotObserved, status: {observedGeneration: -1}}
- {is: Failed, generation: 2, status: {observedGeneration: 2}, conditions: Ready=False Stalled=True}
- {is: Progressing/Stalled, generation: 2, conditions: Stalled=True}
- {is: Healthy/Paused, spec: {paused: true}, conditions: Available=True}
- {is: Progressing/Paused, spec: {paused: true}, conditions: Available=False}
- {is: Progressing/Paused, generation: 2, spec: {paused: true}, status: {observedGeneration: 1, phase: Ready}}
- {is: Progressing/Suspended, spec: {suspend: true}, conditions: Ready=True}
---
kind: example.test/TrainingJob
examples:
- {is: Healthy, conditions: Created=True Running=False Succeeded=True}
- {is: Healthy, status: {phase: Succeeded, steps: [{phase: Failed}]}}
- {is: Progressing, conditions: Created=True Running=True}
- {is: Healthy, conditions: Completed=True CleanupCompleted=Unknown}
- {is: Progressing, conditions: Complete=True/RunFailed}
- {is: Progressing, conditions: Accepted=True}
- {is: Progressing, status: {result: {status: running}}}
---
kind: batch/Job
examples:
- {is: Healthy/JobSuspended, spec: {suspend: true}}
- {is: Failed, spec: {suspend: true}, conditions: Failed=True}
---
kind: policy/PodDisruptionBudget
examples:
- {is: Healthy, status: {observedGeneration: 1, expectedPods: 0, currentHealthy: 0, desiredHealthy: 1}}
- {is: Healthy, status: {observedGeneration: 1, expectedPods: 1, currentHealthy: 1, desiredHealthy: 2}}
- {is: Progressing, status: {observedGeneration: 1, expectedPods: 1, currentHealthy: 0, desiredHealthy: 2}}
- {is: Progressing/NotObserved, status: {expectedPods: 0}}
---
kind: apps/Deployment
examples:
- {is: Progressing/Paused, spec: {paused: true}, status: {observedGeneration: 1}}
- {is: Progressing/Paused, spec: {paused: true}, status: {observedGeneration: 1, replicas: 1, availableReplicas: 1}}
- is: Healthy
  spec: {paused: true}
  status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1}
---
# Generations of conditions, and counts of parts.
kind: example.test/Widget
examples:
- is: Healthy
  generation: 2
  status:
    conditions:
    - {type: Accepted, status: 'True', observedGeneration: 1}
    - {type: Ready, status: 'True', observedGeneration: 2}
- is: Progressing/NotObserved
  generation: 2
  status:
    conditions:
    - {type: Accepted, status: 'True', observedGeneration: 2}
    - {type: Programmed, status: 'True', observedGeneration: 1}
- {is: Healthy, status: {zones: {east: {nodes: 2, readyNodes: 2}}}}
- {is: Progressing/RollingOut, status: {zones: {east: {nodes: 2, readyNodes: 2}, west: {nodes: 2, readyNodes: 1}}}}
---
# What counts against Ready, or against a good phase.
kind: example.test/Widget
examples:
- {is: Progressing/NotReady, conditions: Ready=True NotReady=True}
- {is: Progressing, conditions: Ready=True ReconcileSuccess=False}
- {is: Progressing/ConfigInvalid, conditions: Ready=True ConfigInvalid=True}
- {is: Progressing/RollingUpdate, conditions: Ready=True HasErrors=False RollingUpdate=True}
- {is: Healthy, conditions: Ready=True NotReady=False ConfigInvalid=False RollingUpdate=False ExtrasNotReady=True}
- {is: Progressing/NotReady, conditions: Ready=True, status: {health: {status: Degraded}}}
- {is: Healthy, conditions: Ready=True, status: {health: {status: Unknown}}}
- {is: Progressing/DiskFull, conditions: Installed=True DiskFull=True}
- {is: Progressing/NotRunning, conditions: Running=False, status: {phase: Running}}
- {is: Progressing/Crashed, conditions: Active=False/Crashed, status: {phase: Running}}
- {is: Healthy, conditions: Active=False/NoTraffic, status: {phase: Running}}
- {is: Healthy, conditions: Running=False, status: {phase: Succeeded}}
- {is: Progressing/NotReady, status: {updateStatus: expanding, replicas: 1, availableReplicas: 1}}
- {is: Progressing/NotReady, status: {operationalStatus: OK, provisioning: {state: inspecting}}}
---
# Thin evidence.
kind: example.test/Widget
examples:
- {is: Progressing/UnknownStatus, conditions: Reconciling=False}
- {is: Healthy, conditions: Reconciling=False/Succeeded}
- {is: Healthy, conditions: Reconciling=False, status: {observedGeneration: 1}}
- {is: Progressing/UnknownStatus, conditions: Degraded=False Progressing=Unknown}
- {is: Progressing/UnknownStatus, status: {phase: Created}}
- {is: Progressing/UnknownStatus, status: {phase: Accepted}}
- {is: Healthy, conditions: Ready=True, status: {phase: Created}}
- {is: Healthy, status: {state: Accepted}}
- {is: Healthy, status: {phase: Normal}}
---
# Counts by other names, and revisions.
kind: example.test/Widget
examples:
- {is: Progressing/RollingOut, spec: {replicas: 5}, status: {phase: Running, replicas: 3}}
- {is: Healthy, spec: {size: 5}, status: {phase: Running, replicas: 3}}
- {is: Progressing/RollingOut, spec: {replicas: 3}, status: {phase: Running, replicas: 3, readyReplicas: '1'}}
- {is: Progressing/RollingOut, conditions: Degraded=False, status: {machineCount: 3, readyMachineCount: 0}}
- {is: Progressing/RollingOut, status: {state: ready, desiredWorkerReplicas: 2, availableWorkerReplicas: 0}}
- {is: Healthy, status: {state: ready, totalAddresses: 8, availableAddresses: 2}}
- {is: Progressing/RollingOut, status: {replicas: 3, readyReplicas: 3, upToDateNodes: 1}}
- {is: Progressing/RollingOut, status: {phase: Ready, currentRevision: a, updateRevision: b}}
- {is: Healthy, status: {phase: Ready, currentRevision: b, updateRevision: b}}
- {is: Healthy, status: {replicas: 2, readyReplicas: 2, updatedReplicas: 2, currentRevision: a, updateRevision: b}}
