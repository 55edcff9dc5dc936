# Runs one task in a context, with no agent and no Service. The pod's log is the task's output.
# It is for a release named workfs. Set the image, CONTEXT and TASK.
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  # A retry has the same key. It runs the task only if no pod has, and otherwise repeats the first outcome.
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: workfs
      automountServiceAccountToken: true
      enableServiceLinks: false
      containers:
        - name: workfs
          image: workfs:0.2.0
          command:
            - /bin/bash
            - -ec
            - |
              # Linux gives a job its own /proc only if the container has a whole one.
              mkdir -p -m 700 /run/workfs/private
              mkdir -p /run/workfs/private/proc
              mount -n -t proc -o nosuid,nodev,noexec proc /run/workfs/private/proc
              # Stopping the daemon cancels the task, and leaves the context free.
              trap 'workfs stop >/dev/null' EXIT
              trap 'exit 143' TERM
              workfs exec "$CONTEXT" --key "$KEY" -c "$TASK" &
              wait $!
          env:
            - {name: CONTEXT, value: demo}
            - {name: TASK, value: 'date | tee -a output/report.txt'}
            - name: KEY
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
            - {name: WORKFS_VOLUME, value: /workspace}
            - {name: WORKFS_CONFIG, value: /etc/workfs}
            - {name: WORKFS_RUNTIME_DIR, value: /run/workfs/node}
            - {name: WORKFS_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: WORKFS_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: WORKFS_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: WORKFS_CONTAINER_NAME, value: workfs}
          # The chart's defaults. With another fuse.access, copy these two from its Deployment, and the annotation.
          resources:
            limits: {devic.es/fuse: 1, memory: 8Gi}
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID, SYS_ADMIN]
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: volume, mountPath: /workspace}
            - {name: config, mountPath: /etc/workfs, readOnly: true}
            - {name: runtime, mountPath: /run/workfs}
      volumes:
        - {name: runtime, emptyDir: {}}
        - {name: volume, persistentVolumeClaim: {claimName: workfs}}
        # The release's settings and policy. Add your policy.existingConfigMap to the sources.
        - name: config
          projected:
            sources:
              - configMap: {name: workfs}
