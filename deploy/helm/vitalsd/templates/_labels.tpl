{{- define "vitalsd.name" -}}
{{ ternary .Release.Name (printf "%s-vitalsd" .Release.Name) (contains "vitalsd" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "vitalsd.selector" -}}
app.kubernetes.io/name: vitalsd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vitalsd.labels" -}}
{{ include "vitalsd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
