# A job whose vitals its node's daemon serves. Its namespace must allow hostPath volumes.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      runtimeClassName: nvidia
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000 # the daemon tells users apart by this number
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: train
          image: my-training-image # with PyTorch, vitalsd and your script
          command: [vitalsd, run, --, python, train.py]
          env:
            - name: VITALSD_WORKLOAD # the same in every pod of the job
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['job-name']
          resources:
            limits:
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: segments
              mountPath: /run/vitalsd
      volumes:
        - name: segments
          hostPath:
            path: /run/vitalsd
            type: DirectoryOrCreate # so that the job also starts on a node with no daemon
