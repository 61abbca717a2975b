{{- $name := include "towline-broker.name" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "towline-broker.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "towline-broker.labels" . }}
  ports:
  - name: tls
    port: {{ .Values.service.port }}
    targetPort: tls
    {{- with .Values.service.nodePort }}
    {{- if eq $.Values.service.type "ClusterIP" }}{{ fail "service.nodePort needs service.type NodePort or LoadBalancer" }}{{ end }}
    nodePort: {{ . }}
    {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
{{- with .Values.passthrough }}
{{- $hosts := list }}
{{- range $.Values.advertise }}
{{- if not (regexMatch "^([0-9.]+|\\[.*\\]):" .) }}{{ $hosts = append $hosts (regexReplaceAll ":[0-9]+$" . "") | uniq }}{{ end }}
{{- end }}
{{- if and .kind (not $hosts) }}{{ fail "passthrough routes by name, so advertise must hold a DNS name" }}{{ end }}
{{- if eq .kind "Ingress" }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "towline-broker.metadata" $ | nindent 2 }}
  annotations: {{ merge (dict) .annotations (dict "nginx.ingress.kubernetes.io/ssl-passthrough" "true") | toJson }}
spec:
  {{- with .ingressClass }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
  {{- range $hosts }}
  - host: {{ quote . }}
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: tls}}}}
  {{- end }}
{{- else if eq .kind "TLSRoute" }}
{{- if not .parentRefs }}{{ fail "a TLSRoute needs passthrough.parentRefs" }}{{ end }}
---
apiVersion: {{ .routeAPIVersion | default (include "towline-broker.routeAPIVersion" $) }}
kind: TLSRoute
metadata:
  {{- include "towline-broker.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  hostnames: {{ toJson $hosts }}
  rules:
  - backendRefs: [{name: {{ $name }}, port: {{ $.Values.service.port }}}]
{{- end }}
{{- end }}
