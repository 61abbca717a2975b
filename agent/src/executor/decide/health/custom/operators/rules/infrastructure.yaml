# Crossplane and Cluster API.

kinds: [pkg.crossplane.io/Provider, pkg.crossplane.io/Configuration, pkg.crossplane.io/Function]
checks:
- when: object.status.conditions.all(c, c.status == 'True' && c.type != 'Healthy')
  then: Progressing
  reason: NotHealthy
  message: its package does not yet report its health
---
# Synced is true as soon as a resource has been asked for, and Ready when it is there.
kinds: ['*.crossplane.io/*', '*.upbound.io/*']
checks:
- when: >-
    object.status.conditions.exists(c, c.type == 'Synced' && c.status == 'True') &&
    !object.status.conditions.exists(c, c.type == 'Ready')
  then: Progressing
  reason: NotReady
  message: it is synced, and not yet ready
---
kinds: [cluster.x-k8s.io/*, '*.cluster.x-k8s.io/*']
checks:
# Cluster API sets this only for what no retry can cure.
- when: object.status.failureReason != ''
  then: Failed
  reason: TerminalFailure
  show: /status/failureReason
---
# It is Provisioned once it has an address, long before its control plane answers.
kinds: [cluster.x-k8s.io/Cluster]
checks:
- when: >-
    object.status.phase == 'Provisioned' &&
    !(has(object.status.conditions) && object.status.conditions.exists(c, c.type in ['Ready', 'Available']))
  then: Progressing
  reason: NotReady
  message: it is provisioned, and not yet available
---
kinds: [cluster.x-k8s.io/Machine, cluster.x-k8s.io/MachinePool]
checks:
- when: object.status.phase == 'Provisioned'
  then: Progressing
  reason: NotReady
  message: it is provisioned, and has not yet joined its cluster
---
kinds: [cluster.x-k8s.io/MachineHealthCheck]
checks:
- when: >-
    (has(object.status.currentHealthy) ? object.status.currentHealthy : 0) < object.status.expectedMachines
  then: Progressing
  reason: UnhealthyMachines
  message: some of its machines are not healthy
- when: >-
    object.status.conditions.exists(c, c.type == 'RemediationAllowed' && c.status == 'True') ||
    object.status.currentHealthy > 0
  then: Healthy
