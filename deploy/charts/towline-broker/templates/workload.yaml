{{- $name := include "towline-broker.name" . -}}
{{- $database := .Values.database.secret -}}
{{- if and (gt (int .Values.replicas) 1) (not $database) }}{{ fail "several replicas need PostgreSQL: set database.secret" }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "towline-broker.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $database }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- else }}
  # SQLite has one writer.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{ include "towline-broker.labels" . }}
  template:
    metadata:
      labels: {{ include "towline-broker.labels" . }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ .Values.selfManage.enabled }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- with .Values.fsGroup }}
        fsGroup: {{ int64 . }}
        # Otherwise each start would open the private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      containers:
      - name: broker
        image: {{ .Values.image | default (printf "towline:%s" .Chart.AppVersion) | quote }}
        command: [/towline-broker]
        args:
        - --data-dir=/data
        - {{ printf "--listen=[%s]:7443" .Values.listenIP | quote }}
        - --metrics-addr=[$(POD_IP)]:8080
        {{- if $database }}
        - --peer-address=$(POD_IP)
        - --drain={{ int .Values.drainSeconds }}s
        {{- end }}
        {{- if .Values.tlsSecret }}
        - --tls-cert-file=/etc/towline/tls/tls.crt
        - --tls-key-file=/etc/towline/tls/tls.key
        {{- end }}
        {{- if .Values.selfManage.enabled }}
        - --self-manage
        - --self-manage-namespace={{ .Release.Namespace }}
        {{- with .Values.selfManage.name }}
        - --self-manage-name={{ . }}
        {{- end }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        # These are variables so that commands run with `kubectl exec` get them too.
        - name: TOWLINE_ADVERTISE
          value: {{ join "," .Values.advertise | default (printf "%s.%s.svc:%d" $name .Release.Namespace (int .Values.service.port)) | quote }}
        - {name: TOWLINE_ENCRYPTION_KEY_FILE, value: /etc/towline/encryption/key}
        {{- if $database }}
        - name: TOWLINE_DATABASE_URL
          valueFrom: {secretKeyRef: {name: {{ quote $database }}, key: {{ quote .Values.database.key }}}}
        {{- if .Values.database.caSecret }}
        - {name: PGSSLROOTCERT, value: /etc/towline/database/ca.crt}
        {{- end }}
        {{- else }}
        # For SQLite's temporary files, as the root is read-only.
        - {name: SQLITE_TMPDIR, value: /data}
        {{- end }}
        {{- if and .Values.selfManage.enabled .Values.selfManage.controllers }}
        - {name: TOWLINE_CONTROLLERS, value: {{ join "," .Values.selfManage.controllers | quote }}}
        {{- end }}
        {{- range .Values.env }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: tls, containerPort: 7443}
        - {name: metrics, containerPort: 8080}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: data, mountPath: /data}
        - {name: encryption, mountPath: /etc/towline/encryption, readOnly: true}
        {{- if .Values.tlsSecret }}
        - {name: tls, mountPath: /etc/towline/tls, readOnly: true}
        {{- end }}
        {{- if .Values.database.caSecret }}
        - {name: database, mountPath: /etc/towline/database, readOnly: true}
        {{- end }}
      volumes:
      - name: data
        {{- if $database }}
        emptyDir: {}
        {{- else }}
        persistentVolumeClaim: {claimName: {{ .Values.storage.existingClaim | default $name | quote }}}
        {{- end }}
      - name: encryption
        secret: {secretName: {{ .Values.encryptionKeySecret | default $name | quote }}}
      {{- with .Values.tlsSecret }}
      - name: tls
        secret: {secretName: {{ quote . }}}
      {{- end }}
      {{- with .Values.database.caSecret }}
      - name: database
        secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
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
                matchLabels: {{ include "towline-broker.labels" $ }}
      {{- end }}
      {{- with .Values.priorityClass }}
      priorityClassName: {{ quote . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "towline-broker.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{ include "towline-broker.labels" . }}
  # Agents go on without their broker, so by default it does not hold up the draining of a node.
  maxUnavailable: {{ .Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
