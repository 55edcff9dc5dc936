# Minimal stand-ins, written for these tests, for the Prometheus Operator's and OpenShift's definitions.
# They have only the fields that the chart uses, so they can't show that the real ones accept it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [selector, endpoints]
              properties:
                selector:
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                endpoints:
                  type: array
                  items:
                    type: object
                    properties:
                      port: {type: string}
                      scheme: {type: string, enum: [http, https]}
                      path: {type: string}
                      interval: {type: string}
                      honorLabels: {type: boolean}
                      tlsConfig: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      authorization:
                        type: object
                        properties:
                          credentials:
                            type: object
                            required: [key]
                            properties: {name: {type: string}, key: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: securitycontextconstraints.security.openshift.io}
spec:
  group: security.openshift.io
  scope: Cluster
  names: {kind: SecurityContextConstraints, plural: securitycontextconstraints}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [allowHostDirVolumePlugin, allowHostIPC, allowHostNetwork, allowHostPID, allowHostPorts,
                     allowPrivilegedContainer, readOnlyRootFilesystem]
          properties:
            allowHostDirVolumePlugin: {type: boolean}
            allowHostIPC: {type: boolean}
            allowHostNetwork: {type: boolean}
            allowHostPID: {type: boolean}
            allowHostPorts: {type: boolean}
            allowPrivilegedContainer: {type: boolean}
            allowPrivilegeEscalation: {type: boolean}
            readOnlyRootFilesystem: {type: boolean}
            allowedCapabilities: &strings {type: array, items: {type: string}}
            seccompProfiles: *strings
            users: *strings
            volumes: *strings
            runAsUser: &strategy {type: object, properties: {type: {type: string}}}
            seLinuxContext: *strategy
            fsGroup: *strategy
            supplementalGroups: *strategy
