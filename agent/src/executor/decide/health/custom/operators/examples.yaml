# For the tests only: made-up objects of each operator, and the health that each must have.

kind: argoproj.io/Application
examples:
- {is: Healthy, status: {sync: {status: Synced}, health: {status: Healthy}}}
- is: Progressing/NotObserved
  spec: {source: {targetRevision: v2}}
  status: {sync: {status: Synced, comparedTo: {source: {targetRevision: v1}}}, health: {status: Healthy}}
- {is: Progressing/ComparisonError, status: {conditions: [{type: ComparisonError, message: no such path}]}}
- {is: Progressing/Syncing, status: {operationState: {phase: Running}}}
- {is: Progressing/NotSynced, status: {sync: {status: OutOfSync}, health: {status: Healthy}}}
- {is: Progressing/Paused, status: {sync: {status: Synced}, health: {status: Suspended}}}
- {is: Progressing/NotHealthy, status: {sync: {status: Synced}, health: {status: Degraded}}}
---
kind: argoproj.io/ApplicationSet
examples:
- {is: Healthy, conditions: ErrorOccurred=False ResourcesUpToDate=True}
- {is: Progressing, conditions: ResourcesUpToDate=True RolloutProgressing=True}
---
kind: argoproj.io/Rollout
examples:
- {is: Healthy, status: {phase: Healthy, observedGeneration: '1'}}
- is: Progressing/NotObserved
  annotations: {rollout.argoproj.io/workload-generation: '3'}
  status: {phase: Healthy, workloadObservedGeneration: '2'}
- {is: Failed, status: {phase: Degraded, abort: true}}
- {is: Failed, status: {phase: Degraded}, conditions: Progressing=False/ProgressDeadlineExceeded}
- {is: Progressing/NotObserved, generation: 2, status: {phase: Degraded, abort: true, observedGeneration: '1'}}
- {is: Progressing/Paused, status: {phase: Paused}, conditions: Available=True}
---
kind: argoproj.io/Workflow
examples:
- {is: Healthy, status: {phase: Succeeded}}
- {is: Progressing, status: {phase: Running}}
- {is: Failed, generation: 7, status: {phase: Error}}
---
kind: argoproj.io/Sensor
examples:
- {is: Healthy, conditions: DependenciesProvided=True Deployed=True}
- {is: Progressing/NotDeployed, conditions: DependenciesProvided=True}
---
kind: argoproj.io/CronWorkflow
examples:
- {is: Healthy}
- {is: Progressing, conditions: SpecError=True}
---
kind: promoter.argoproj.io/PromotionStrategy
examples:
- {is: Healthy, conditions: Ready=True, status: {environments: [{active: {dry: {sha: a}}, proposed: {dry: {sha: a}}}]}}
- is: Progressing/Promoting
  conditions: Ready=True
  status: {environments: [{active: {dry: {sha: a}}, proposed: {dry: {sha: b}}}]}
---
kind: promoter.argoproj.io/ChangeTransferPolicy
examples:
- {is: Healthy, conditions: Ready=True, status: {active: {dry: {sha: a}}, proposed: {dry: {sha: a}}}}
- {is: Progressing/Promoting, conditions: Ready=True, status: {active: {dry: {}}, proposed: {dry: {sha: b}}}}
---
kind: promoter.argoproj.io/TimedCommitStatus
examples:
- {is: Healthy, conditions: Ready=True, status: {environments: [{phase: success}]}}
- {is: Progressing/GateClosed, conditions: Ready=True, status: {environments: [{phase: pending}]}}
---
kind: helm.toolkit.fluxcd.io/HelmRelease
examples:
- {is: Healthy, conditions: Ready=True Released=True}
- {is: Progressing/NotObserved, status: {observedGeneration: -1}}
- {is: Progressing/NotReady, conditions: TestSuccess=True}
- {is: Failed/RetriesExceeded, conditions: Stalled=True/RetriesExceeded Ready=False}
---
kind: source.toolkit.fluxcd.io/HelmRepository
examples:
- {is: Healthy, spec: {type: oci}, status: {}}
- {is: Progressing/NoStatus, spec: {type: default}}
---
kind: serving.knative.dev/Revision
examples:
- {is: Healthy, conditions: Active=False/NoTraffic Ready=True}
- {is: Progressing/Deploying, conditions: Ready=Unknown/Deploying}
---
kind: flagger.app/Canary
examples:
- {is: Healthy, status: {phase: Initialized}}
- {is: Progressing, status: {phase: Failed}}
---
kind: tekton.dev/PipelineRun
examples:
- {is: Healthy, conditions: Succeeded=True}
- {is: Progressing/Running, conditions: Succeeded=Unknown/Running}
- {is: Failed/PipelineRunTimeout, conditions: Succeeded=False/PipelineRunTimeout}
---
kind: kubeflow.org/PyTorchJob
examples:
- {is: Healthy, conditions: Created=True Running=False Succeeded=True}
- {is: Failed, conditions: Created=True Failed=True}
---
kind: velero.io/Backup
examples:
- {is: Healthy, status: {phase: Completed}}
- {is: Failed, status: {phase: PartiallyFailed}}
---
kind: velero.io/BackupStorageLocation
examples:
- {is: Healthy, status: {phase: Available}}
- {is: Progressing, status: {phase: Unavailable}}
---
kind: work.karmada.io/ResourceBinding
examples:
- {is: Healthy, conditions: FullyApplied=True, status: {aggregatedStatus: [{applied: true, health: Unknown}]}}
- {is: Progressing, conditions: FullyApplied=True, status: {aggregatedStatus: [{applied: true, health: Unhealthy}]}}
---
kind: operators.coreos.com/Subscription
examples:
- {is: Healthy, conditions: CatalogSourcesUnhealthy=False, status: {state: AtLatestKnown}}
- is: Healthy
  spec: {installPlanApproval: Manual}
  status: {state: UpgradePending, installedCSV: gears.v1}
  conditions: InstallPlanPending=True/RequiresApproval
- {is: Progressing, conditions: ResolutionFailed=True}
---
kind: apps.openshift.io/DeploymentConfig
examples:
- {is: Healthy, spec: {replicas: 0}, status: {replicas: 0}, conditions: Available=False}
- {is: Progressing/RollingOut, conditions: Available=True Progressing=Unknown}
---
kind: postgresql.cnpg.io/Cluster
examples:
- {is: Healthy, status: {phase: Cluster in healthy state}, conditions: Ready=True}
- {is: Progressing, status: {phase: Waiting for user action}, conditions: Ready=True}
- {is: Failed, status: {phase: Cluster is unrecoverable and needs manual intervention}}
- {is: Progressing/Suspended, annotations: {cnpg.io/hibernation: 'on'}, conditions: Ready=False}
---
kind: postgresql.cnpg.io/Backup
examples:
- {is: Healthy, status: {phase: completed}}
- {is: Failed, status: {phase: failed}}
---
kind: kafka.strimzi.io/KafkaConnector
examples:
- {is: Healthy, conditions: Warning=True Ready=True}
- {is: Progressing, conditions: NotReady=True}
- {is: Progressing/Paused, conditions: ReconciliationPaused=True}
- {is: Progressing/ConnectorFailed, conditions: Ready=True, status: {connectorStatus: {tasks: [{state: FAILED}]}}}
---
kind: kafka.strimzi.io/KafkaRebalance
examples:
- {is: Progressing/ProposalReady, conditions: ProposalReady=True}
---
kind: kafka.strimzi.io/KafkaNodePool
examples:
- {is: Healthy, status: {observedGeneration: 1, replicas: 3}}
- {is: Progressing/NoStatus}
---
kind: elasticsearch.k8s.elastic.co/Elasticsearch
examples:
- {is: Healthy, status: {phase: Ready, health: green}}
- {is: Healthy, spec: {nodeSets: [{count: 1}]}, status: {phase: Ready, health: yellow}}
- {is: Progressing, spec: {nodeSets: [{count: 3}]}, status: {phase: Ready, health: yellow}}
- {is: Progressing, status: {phase: ApplyingChanges, health: green}}
- {is: Progressing, status: {phase: Ready}}
---
kind: kibana.k8s.elastic.co/Kibana
examples:
- {is: Healthy, status: {health: green}}
- {is: Progressing, status: {health: red, associationStatus: Established}}
---
kind: rabbitmq.com/RabbitmqCluster
examples:
- {is: Healthy, conditions: AllReplicasReady=True ClusterAvailable=True NoWarnings=False ReconcileSuccess=True}
- {is: Progressing/NotAllPodsReady, conditions: AllReplicasReady=False/NotAllPodsReady ClusterAvailable=True}
- {is: Progressing/NotReady, conditions: ReconcileSuccess=True}
---
kind: ceph.rook.io/CephCluster
examples:
- {is: Healthy, status: {phase: Ready, ceph: {health: HEALTH_OK}}, conditions: Progressing=True}
- {is: Progressing/CephNotHealthy, status: {phase: Ready, ceph: {health: HEALTH_WARN}}}
- {is: Progressing/CephNotHealthy, status: {phase: Ready}}
---
kind: minio.min.io/Tenant
examples:
- {is: Healthy, status: {currentState: Initialized, healthStatus: green}}
- {is: Progressing, status: {currentState: Initialized, healthStatus: red}}
---
kind: longhorn.io/Volume
examples:
- {is: Healthy, status: {state: detached, robustness: unknown}}
- {is: Progressing, status: {state: attached, robustness: degraded}}
---
kind: cdi.kubevirt.io/DataVolume
examples:
- {is: Healthy, status: {phase: WaitForFirstConsumer}, conditions: Ready=False}
- {is: Progressing, status: {phase: ImportInProgress}}
---
kind: pkg.crossplane.io/Provider
examples:
- {is: Healthy, conditions: Installed=True Healthy=True}
- {is: Progressing/NotHealthy, conditions: Installed=True}
---
kind: s3.aws.upbound.io/Bucket
examples:
- {is: Healthy, conditions: Synced=True Ready=True}
- {is: Progressing/NotReady, conditions: Synced=True}
---
kind: aws.upbound.io/ProviderConfig
examples:
- {is: Healthy, status: {users: 2}}
---
kind: cluster.x-k8s.io/Cluster
examples:
- {is: Healthy, status: {phase: Provisioned}, conditions: Available=True RollingOut=False Paused=False}
- {is: Progressing, status: {phase: Provisioned}, conditions: Available=True RollingOut=True}
- {is: Progressing/NotReady, status: {phase: Provisioned}}
- {is: Failed, status: {phase: Failed, failureReason: InvalidConfiguration}}
---
kind: cluster.x-k8s.io/Machine
examples:
- {is: Healthy, status: {phase: Running}, conditions: Ready=True}
- {is: Progressing/NotReady, status: {phase: Provisioned}, conditions: Ready=True}
---
kind: cluster.x-k8s.io/MachineHealthCheck
examples:
- {is: Healthy, status: {expectedMachines: 2, currentHealthy: 2}}
- {is: Progressing/UnhealthyMachines, status: {expectedMachines: 2}}
---
kind: cert-manager.io/Certificate
examples:
- {is: Healthy, conditions: Ready=True}
- {is: Progressing/DoesNotExist, conditions: Ready=False/DoesNotExist Issuing=True}
---
kind: cert-manager.io/CertificateRequest
examples:
- {is: Healthy, conditions: Approved=True Ready=True}
- {is: Failed/Denied, conditions: Denied=True Ready=False/Denied}
---
kind: acme.cert-manager.io/Order
examples:
- {is: Healthy, status: {state: valid}}
- {is: Progressing, status: {state: ready}}
- {is: Failed, status: {state: errored}}
---
kind: external-secrets.io/ExternalSecret
examples:
- {is: Healthy, generation: 2, spec: {}, status: {syncedResourceVersion: 2-f00}, conditions: Ready=True}
- is: Healthy
  generation: 2
  spec: {refreshInterval: 0s}
  status: {syncedResourceVersion: 1-f00}
  conditions: Ready=True
- {is: Progressing/NotObserved, generation: 2, spec: {}, status: {syncedResourceVersion: 1-f00}, conditions: Ready=True}
---
kind: external-secrets.io/ClusterExternalSecret
examples:
- {is: Healthy, conditions: Ready=True}
- {is: Progressing, status: {failedNamespaces: [{namespace: shop}]}, conditions: Ready=True}
---
kind: monitoring.coreos.com/Prometheus
examples:
- {is: Healthy, conditions: Available=True Reconciled=True}
- {is: Progressing/SomePodsNotReady, conditions: Available=Degraded/SomePodsNotReady Reconciled=True}
- {is: Progressing/NotAvailable, conditions: Reconciled=True}
---
kind: monitoring.coreos.com/ServiceMonitor
examples:
- {is: Healthy}
- {is: Progressing, status: {bindings: [{conditions: [{type: Accepted, status: 'False'}]}]}}
---
kind: opentelemetry.io/OpenTelemetryCollector
examples:
- {is: Healthy, status: {version: 1.0.0, scale: {replicas: 2, statusReplicas: 2/2}}}
- {is: Healthy, status: {version: 1.0.0}}
- {is: Progressing/RollingOut, status: {version: 1.0.0, scale: {replicas: 2, statusReplicas: 1/2}}}
---
kind: keda.sh/ScaledObject
examples:
- {is: Healthy, conditions: Ready=True Active=False Fallback=False Paused=Unknown}
- {is: Progressing/Fallback, conditions: Ready=True Fallback=True}
---
kind: networking.istio.io/VirtualService
examples:
- {is: Healthy}
- {is: Progressing/AnalysisError, status: {validationMessages: [{level: ERROR}]}}
---
kind: kyverno.io/ClusterPolicy
examples:
- {is: Healthy, conditions: Ready=True}
- {is: Progressing, status: {ready: false}}
---
kind: policies.kyverno.io/ValidatingPolicy
examples:
- {is: Healthy, status: {conditionStatus: {ready: true}}}
- {is: Progressing, status: {conditionStatus: {ready: false}}}
---
kind: constraints.gatekeeper.sh/RequiredLabels
examples:
- {is: Healthy, status: {totalViolations: 3, byPod: [{enforced: true, observedGeneration: 1}]}}
- {is: Progressing/NotObserved, generation: 2, status: {byPod: [{enforced: true, observedGeneration: 1}]}}
- {is: Progressing/NotEnforced, status: {byPod: [{errors: [{code: ingest_error}]}]}}
---
kind: serving.kserve.io/InferenceService
examples:
- {is: Healthy, conditions: Ready=True, status: {modelStatus: {transitionStatus: UpToDate}}}
- {is: Progressing/ModelNotLoaded, conditions: Ready=True, status: {modelStatus: {transitionStatus: InProgress}}}
---
kind: flink.apache.org/FlinkDeployment
examples:
- {is: Healthy, spec: {job: {}}, status: {lifecycleState: STABLE, jobStatus: {state: RUNNING}}}
- {is: Progressing/JobNotRunning, spec: {job: {}}, status: {lifecycleState: DEPLOYED, jobStatus: {state: CREATED}}}
---
kind: grafana.integreatly.org/Grafana
examples:
- {is: Healthy, status: {stage: complete, stageStatus: success}}
- {is: Progressing, status: {stage: config, stageStatus: success}}
---
kind: cilium.io/CiliumLoadBalancerIPPool
examples:
- {is: Healthy, conditions: PoolConflict=False IPsAvailable=Unknown}
- {is: Progressing, conditions: PoolConflict=True}
---
kind: postgres-operator.crunchydata.com/PostgresCluster
examples:
- {is: Healthy, conditions: PGBackRestRepoHostReady=True, status: {instances: [{replicas: 2, readyReplicas: 2}]}}
- {is: Progressing/RollingOut, conditions: PGBackRestRepoHostReady=True, status: {instances: [{replicas: 2}]}}
---
kind: clickhouse.altinity.com/ClickHouseInstallation
examples:
- {is: Healthy, status: {status: Completed, errors: [an old failure]}}
- {is: Progressing, status: {status: InProgress}}
---
kind: gateway.networking.k8s.io/Gateway
examples:
- {is: Healthy, conditions: Accepted=True Programmed=True}
- {is: Progressing/NotProgrammed, conditions: Accepted=True}
- {is: Progressing/Invalid, conditions: Accepted=False/Invalid}
---
kind: secrets.hashicorp.com/VaultStaticSecret
examples:
- {is: Healthy, status: {lastGeneration: 1}}
- {is: Progressing/NotObserved, generation: 2, status: {lastGeneration: 1}}
- {is: Progressing, conditions: Ready=False, status: {lastGeneration: 1}}
---
kind: ray.io/RayCluster
examples:
- {is: Healthy, status: {state: ready, desiredWorkerReplicas: 2, readyWorkerReplicas: 2}}
- {is: Progressing/RollingOut, status: {state: ready, desiredWorkerReplicas: 2}}
