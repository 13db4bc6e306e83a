apiVersion: v1
kind: Service
metadata:
  name: {{ include "vitalsd.name" . }}
  labels:
    {{- include "vitalsd.labels" . | nindent 4 }}
spec:
  # Headless: each daemon answers for its own node, so there is nothing to balance.
  clusterIP: None
  selector:
    {{- include "vitalsd.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.port }}
      targetPort: http
