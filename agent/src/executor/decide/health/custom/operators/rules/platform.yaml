# Certificates, secrets, monitoring, scaling, meshes and policy.

kinds: [cert-manager.io/CertificateRequest]
checks:
- when: object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'False' && c.reason in ['Failed', 'Denied'])
  then: Failed
  reason: Failed
  condition: Ready
---
# An order that is `ready` has yet to be finalised.
kinds: [acme.cert-manager.io/*]
checks:
- when: object.status.state in ['invalid', 'errored', 'expired']
  then: Failed
  reason: AcmeFailed
  message: status.state is
  show: /status/state
- when: object.status.state != 'valid'
  then: Progressing
  reason: NotValid
  message: status.state is
  show: /status/state
---
# Its only record of a generation begins the version that it synced. One that is never refreshed keeps its first.
kinds: [external-secrets.io/ExternalSecret]
checks:
- when: >-
    object.metadata.generation > 1 &&
    !object.status.syncedResourceVersion.startsWith(string(object.metadata.generation) + '-') &&
    object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True') &&
    !(has(object.spec.refreshPolicy) && object.spec.refreshPolicy == 'CreatedOnce') &&
    !(has(object.spec.target) && has(object.spec.target.immutable) && object.spec.target.immutable) &&
    !(has(object.spec.refreshInterval) && object.spec.refreshInterval.startsWith('0'))
  then: Progressing
  reason: NotObserved
  message: its Secret is from before the latest change
---
kinds: [external-secrets.io/ClusterExternalSecret]
checks:
- when: size(object.status.failedNamespaces) > 0
  then: Progressing
  reason: NotReady
  message: it has failed in the namespace
  show: /status/failedNamespaces/0/namespace
---
kinds:
- monitoring.coreos.com/Prometheus
- monitoring.coreos.com/PrometheusAgent
- monitoring.coreos.com/Alertmanager
- monitoring.coreos.com/ThanosRuler
checks:
- when: "!object.status.conditions.exists(c, c.type == 'Available' && c.status == 'True')"
  then: Progressing
  reason: NotAvailable
  condition: Available
  message: it is not available
---
kinds: [opentelemetry.io/OpenTelemetryCollector]
checks:
# A sidecar has no replicas of its own.
- when: >-
    has(object.status.version) && (object.spec.mode == 'sidecar' ||
    object.status.scale.statusReplicas.startsWith(string(object.status.scale.replicas) + '/'))
  then: Healthy
- when: object.status.scale.replicas > 0
  then: Progressing
  reason: RollingOut
  message: not all of its replicas are ready
  show: /status/scale/statusReplicas
- when: >-
    has(object.status.version) &&
    (!has(object.status.scale) || !has(object.status.scale.statusReplicas) ||
    object.status.scale.statusReplicas == '0/0')
  then: Healthy
---
kinds: [keda.sh/Scaled*]
checks:
- when: object.status.conditions.exists(c, c.type == 'Fallback' && c.status == 'True')
  then: Progressing
  reason: Fallback
  condition: Fallback
---
kinds: ['*.istio.io/*']
except: [install.istio.io/*]
status: Optional
checks:
- when: object.status.validationMessages.exists(m, m.level == 'ERROR')
  then: Progressing
  reason: AnalysisError
  message: Istio's analysis has found an error; see status.validationMessages
---
kinds: [policies.kyverno.io/*Policy]
checks:
- when: object.status.conditionStatus.ready
  then: Healthy
---
kinds: ['*.gatekeeper.sh/*']
checks:
- when: object.status.byPod.exists(pod, size(pod.errors) > 0)
  then: Progressing
  reason: NotEnforced
  message: Gatekeeper reports an error; see status.byPod
- when: object.status.byPod.exists(pod, pod.observedGeneration < object.metadata.generation)
  then: Progressing
  reason: NotObserved
  message: not every pod of Gatekeeper has seen the latest change
- when: size(object.status.byPod) > 0
  then: Healthy
---
# Each stage reports its own success.
kinds: [grafana.integreatly.org/Grafana]
checks:
- when: object.status.stage != 'complete'
  then: Progressing
  reason: NotReady
  message: it is at the stage
  show: /status/stage
---
# Its other conditions carry counts, and are always Unknown.
kinds: [cilium.io/CiliumLoadBalancerIPPool]
checks:
- when: object.status.conditions.exists(c, c.type.endsWith('onflict') && c.status == 'False')
  then: Healthy
---
# Accepted is all that a class or a policy says, and only the first step of a Gateway.
kinds: [gateway.networking.k8s.io/Gateway]
checks:
- when: object.status.conditions.all(c, c.status == 'True' && c.type != 'Programmed')
  then: Progressing
  reason: NotProgrammed
  message: it is not yet programmed
---
# It records a generation once it has synced it. Only later versions have conditions.
kinds: [secrets.hashicorp.com/VaultStaticSecret]
checks:
- when: object.status.lastGeneration < object.metadata.generation
  then: Progressing
  reason: NotObserved
  message: it has not yet synced the latest change
- when: object.status.lastGeneration > 0 && !has(object.status.conditions)
  then: Healthy
