# An agent with no capability works directly on the files of one context, at /mnt/workspace/demo.
# It is for a release named workfs. Set the images, the agent's command, and CONTEXT.
apiVersion: v1
kind: Pod
metadata:
  name: agent-demo
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  initContainers:
    # A native sidecar: the agent starts once its startup probe passes, and it is stopped after the agent.
    - name: workfs
      image: workfs:0.2.0
      restartPolicy: Always
      command:
        - /bin/bash
        - -ec
        - |
          # Anyone may write to an emptyDir, and the agent must not replace the mount point.
          chmod 755 /mnt
          # A sidecar that was killed has left its mount.
          umount -n -l /mnt/workspace 2>/dev/null || mkdir -p /mnt/workspace
          workfs serve &
          daemon=$!
          trap 'kill "$daemon"; wait "$daemon"; exit' TERM
          until workfs status >/dev/null 2>&1; do
            kill -0 "$daemon"
            sleep 0.1
          done
          workfs mount "$CONTEXT" /mnt/workspace --owner 1000:1000
          wait "$daemon"
      env:
        - {name: CONTEXT, value: demo}
        - {name: WORKFS_VOLUME, value: /workspace}
        - {name: WORKFS_CONFIG, value: /etc/workfs}
        - {name: WORKFS_RUNTIME_DIR, value: /run/workfs/node}
      startupProbe:
        exec: &mounted
          # The kernel never answers this from its cache.
          command: [/bin/sh, -c, 'stat -f "/mnt/workspace/$CONTEXT" >/dev/null']
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 120
      readinessProbe: {exec: *mounted, timeoutSeconds: 5}
      livenessProbe: {exec: *mounted, timeoutSeconds: 10, failureThreshold: 6}
      securityContext:
        # Kubernetes lets only a privileged container share a mount with another.
        privileged: true
        runAsUser: 0
        readOnlyRootFilesystem: true
      volumeMounts:
        - {name: shared, mountPath: /mnt, mountPropagation: Bidirectional}
        - {name: volume, mountPath: /workspace}
        - {name: config, mountPath: /etc/workfs, readOnly: true}
        - {name: runtime, mountPath: /run/workfs}
  containers:
    # It gets neither the claim nor the daemon's socket.
    - name: agent
      image: workfs:0.2.0
      command: [/bin/bash, -c, 'trap exit TERM; sleep infinity & wait']
      workingDir: /mnt/workspace/demo
      env:
        - {name: HOME, value: /mnt/workspace/demo/.home}
        - {name: TMPDIR, value: /mnt/workspace/demo/.scratch}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: shared, mountPath: /mnt, mountPropagation: HostToContainer}
  volumes:
    - {name: shared, emptyDir: {}}
    - {name: runtime, emptyDir: {}}
    - {name: volume, persistentVolumeClaim: {claimName: workfs}}
    # The release's settings and file rules. Add your policy.existingConfigMap to the sources.
    - name: config
      projected:
        sources:
          - configMap: {name: workfs}
