{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tlsSecret) }}
{{- $settings := dict "host" "0.0.0.0" "port" .Values.port "dir" "/run/vitalsd" "state_dir" "/var/lib/vitalsd" }}
{{- if .Values.tokenSecret }}
{{- $_ := set $settings "token_file" "/etc/vitalsd/token/token" }}
{{- end }}
{{- if .Values.tlsSecret }}
{{- $_ := set $settings "tls_cert" "/etc/vitalsd/tls/tls.crt" }}
{{- $_ := set $settings "tls_key" "/etc/vitalsd/tls/tls.key" }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- if hasKey $settings $name }}
{{- fail (printf "settings.%s is set by the chart; see values.yaml" $name) }}
{{- end }}
{{- $_ := set $settings $name $value }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "vitalsd.name" . }}
  labels:
    {{- include "vitalsd.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "vitalsd.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "vitalsd.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A Service named vitalsd would put its address in VITALSD_PORT.
      enableServiceLinks: false
      hostPID: {{ .Values.hostPID }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsUser: 9480
        runAsGroup: 9480
        fsGroup: 9480
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes host directories for root alone, and fsGroup does not reach them.
        - name: share-segments
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - sh
            - -ec
            - chown 9480:9480 /run/vitalsd /var/lib/vitalsd; chmod 3777 /run/vitalsd; chmod 0700 /var/lib/vitalsd
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN, FOWNER, FSETID]
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: segments, mountPath: /run/vitalsd}
            - {name: state, mountPath: /var/lib/vitalsd}
      containers:
        - name: vitalsd
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            {{- range $name, $value := $settings }}
            - name: VITALSD_{{ upper $name }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: segments, mountPath: /run/vitalsd}
            - {name: state, mountPath: /var/lib/vitalsd}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tokenSecret }}
            - {name: token, mountPath: /etc/vitalsd/token, readOnly: true}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/vitalsd/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: segments
          hostPath: {path: {{ .Values.segmentDir | quote }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        {{- with .Values.tokenSecret }}
        - name: token
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
