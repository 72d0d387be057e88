apiVersion: v2
name: node-readiness
description: Keeps pods off a node until the node really works
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.31.0-0"
keywords: [node, readiness, taint, probe]
