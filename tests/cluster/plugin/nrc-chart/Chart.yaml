apiVersion: v2
name: node-readiness-controller
description: For the migration test. It leaves the objects that NRC's chart does, and runs nothing.
version: 0.0.0
