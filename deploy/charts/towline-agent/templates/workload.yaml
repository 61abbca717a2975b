apiVersion: apps/v1
kind: Deployment
metadata: {{ include "towline-agent.metadata" (list . "towline-agent") }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "towline-agent.labels" . }}
  # An old pod goes only once its successor has stayed up, so a bad image leaves the cluster its agent.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  minReadySeconds: 3
  template:
    metadata:
      labels: {{ include "towline-agent.labels" . }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: towline-agent
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: agent
        image: {{ .Values.image | default (printf "towline:%s" .Chart.AppVersion) | quote }}
        command: [/towline-agent]
        args:
        - --namespace={{ .Release.Namespace }}
        - --join-token-file=/etc/towline/join/token
        - --metrics-addr=[$(POD_IP)]:8080
        {{- with .Values.clusterName }}
        - --cluster-name={{ . }}
        {{- end }}
        {{- range .Values.brokers }}
        - {{ printf "--broker=%s" . | quote }}
        {{- end }}
        {{- range .Values.externalUrls }}
        - {{ printf "--external-url=%s" . | quote }}
        {{- end }}
        {{- range $key, $value := .Values.claims }}
        - {{ printf "--claim=%s=%s" $key $value | quote }}
        {{- end }}
        {{- with .Values.controllers }}
        - {{ printf "--controllers=%s" (join "," .) | quote }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- if or .Values.proxy.url .Values.proxy.secret }}
        - name: HTTPS_PROXY
          valueFrom: {secretKeyRef: {name: {{ .Values.proxy.secret | default "towline-agent-proxy" | quote }}, key: url}}
        {{- with .Values.proxy.noProxy }}
        - {name: NO_PROXY, value: {{ quote . }}}
        {{- end }}
        {{- end }}
        {{- range .Values.env }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: token, mountPath: /etc/towline/join, readOnly: true}
      volumes:
      - name: token
        secret: {secretName: {{ quote .Values.tokenSecret }}, optional: true}
      {{- with .Values.pullSecret }}
      imagePullSecrets: [{name: {{ quote . }}}]
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{ include "towline-agent.labels" $ }}
      {{- end }}
      {{- with .Values.priorityClass }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.hostAliases }}
      hostAliases: {{ toJson . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "towline-agent.metadata" (list . "towline-agent") }}
spec:
  selector:
    matchLabels: {{ include "towline-agent.labels" . }}
  maxUnavailable: 1
  # The leader is unready while its broker is away, which must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
