# Databases, queues and storage.

kinds: [postgresql.cnpg.io/Cluster]
checks:
- when: object.status.phase.contains('unrecoverable')
  then: Failed
  reason: Unrecoverable
  show: /status/phase
- when: object.status.phase != 'Cluster in healthy state'
  then: Progressing
  reason: NotReady
  show: /status/phase
---
kinds: [postgresql.cnpg.io/Backup]
checks:
- when: object.status.phase == 'failed'
  then: Failed
  reason: RunFailed
  message: the backup failed
---
kinds: [kafka.strimzi.io/*]
checks:
- when: object.status.conditions.exists(c, c.type == 'ReconciliationPaused' && c.status == 'True')
  then: Progressing
  reason: Paused
  message: its reconciliation is paused
- when: >-
    object.status.connectorStatus.connector.state == 'FAILED' ||
    object.status.connectorStatus.tasks.exists(task, task.state == 'FAILED')
  then: Progressing
  reason: ConnectorFailed
  message: the connector or one of its tasks has failed
- when: object.status.conditions.exists(c, c.type == 'ProposalReady' && c.status == 'True')
  then: Progressing
  reason: ProposalReady
  message: its proposal waits for approval
---
# The Kafka that a pool belongs to has the conditions.
kinds: [kafka.strimzi.io/KafkaNodePool]
status: Optional
only: has(object.status.observedGeneration)
---
kinds: [elasticsearch.k8s.elastic.co/Elasticsearch]
checks:
# A single node has nowhere to put the replicas of its shards.
- when: >-
    object.status.phase == 'Ready' && (object.status.health == 'green' ||
    object.status.health == 'yellow' && object.spec.nodeSets.map(nodes, nodes.count) == [1])
  then: Healthy
- when: "!has(object.status.health) || !has(object.status.phase)"
  then: Progressing
  reason: NotReady
  message: it does not yet have both a phase and a health
---
kinds: [rabbitmq.com/RabbitmqCluster]
checks:
- when: >-
    object.status.conditions.filter(c, c.type in ['AllReplicasReady', 'ClusterAvailable', 'ReconcileSuccess'] &&
    c.status == 'True').size() == 3
  then: Healthy
- when: object.status.conditions.all(c, c.status == 'True')
  then: Progressing
  reason: NotReady
  message: it does not yet report its replicas, its availability and its reconciliation
---
kinds: [ceph.rook.io/CephCluster]
checks:
- when: object.status.ceph.health != 'HEALTH_OK'
  then: Progressing
  reason: CephNotHealthy
  message: Ceph reports
  show: /status/ceph/health
- when: object.status.phase in ['Ready', 'Connected'] && !has(object.status.ceph)
  then: Progressing
  reason: CephNotHealthy
  message: Ceph has not yet reported its health
---
# Rook leaves earlier conditions in place, and keeps the phase up to date.
kinds: [ceph.rook.io/*]
checks:
- when: object.status.phase in ['Ready', 'Connected']
  then: Healthy
---
kinds: [minio.min.io/Tenant]
checks:
- when: >-
    object.status.currentState == 'Initialized' &&
    (!has(object.status.healthStatus) || object.status.healthStatus == 'green')
  then: Healthy
---
kinds: [longhorn.io/Volume]
checks:
- when: object.status.robustness in ['degraded', 'faulted']
  then: Progressing
  reason: NotHealthy
  message: status.robustness is
  show: /status/robustness
- when: object.status.state in ['attached', 'detached']
  then: Healthy
---
kinds: [cdi.kubevirt.io/DataVolume]
checks:
- when: object.status.phase in ['Succeeded', 'WaitForFirstConsumer', 'PendingPopulation']
  then: Healthy
---
# A count of zero is left out.
kinds: [postgres-operator.crunchydata.com/PostgresCluster]
checks:
- when: object.status.instances.exists(set, has(set.replicas) && set.replicas > 0 && !has(set.readyReplicas))
  then: Progressing
  reason: RollingOut
  message: one of its sets of instances has no ready replica
---
# Its errors are a history, which a later success does not clear.
kinds: [clickhouse.altinity.com/ClickHouseInstallation]
checks:
- when: object.status.status == 'Completed'
  then: Healthy
