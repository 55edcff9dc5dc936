apiVersion: v2
name: workfs
description: Confined workspaces and jobs for agents, on one shared volume
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
