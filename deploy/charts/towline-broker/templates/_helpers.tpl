{{/* It starts with towline-, so that the broker's own agent refuses to delete it. */}}
{{- define "towline-broker.name" -}}
{{- if eq .Release.Name "towline" }}towline-broker
{{- else if hasPrefix "towline-" .Release.Name }}{{ .Release.Name }}
{{- else }}towline-{{ .Release.Name }}{{ end }}
{{- end }}

{{- define "towline-broker.labels" -}}
{app.kubernetes.io/name: towline-broker, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{/* The fields of metadata that all namespaced objects share. */}}
{{- define "towline-broker.metadata" -}}
name: {{ include "towline-broker.name" . }}
namespace: {{ quote .Release.Namespace }}
labels: {{ include "towline-broker.labels" . }}
{{- end }}

{{- define "towline-broker.subjects" -}}
[{kind: ServiceAccount, name: {{ include "towline-broker.name" . }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}

{{/* Takes the words of --controllers. Works get these rights too, so "*" grants none: a controller must be named. */}}
{{- define "towline-broker.controllerRules" }}
{{- if and (has "serviceExport" .) (not (has "-serviceExport" .)) }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [serviceexports.multicluster.x-k8s.io, serviceimports.multicluster.x-k8s.io]
  verbs: [get, create, patch]
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [multicluster.x-k8s.io], resources: [serviceexports], verbs: [get, list, watch]}
- {apiGroups: [multicluster.x-k8s.io], resources: [serviceimports], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [multicluster.x-k8s.io], resources: [serviceexports/status, serviceimports/status], verbs: [patch]}
{{- end }}
{{- if and (has "tunnel" .) (not (has "-tunnel" .)) }}
- {apiGroups: [""], resources: [users, groups], verbs: [impersonate]}
{{- end }}
{{- end }}

{{/* The newest version in which the cluster serves TLSRoutes. Without a cluster, v1. */}}
{{- define "towline-broker.routeAPIVersion" -}}
{{- $served := list -}}
{{- range list "v1" "v1alpha3" "v1alpha2" -}}
{{- if $.Capabilities.APIVersions.Has (printf "gateway.networking.k8s.io/%s/TLSRoute" .) }}{{ $served = append $served . }}{{ end -}}
{{- end -}}
gateway.networking.k8s.io/{{ first $served | default "v1" }}
{{- end }}
