replicaCount: 1
nodeReadinessRules: []
validatingWebhook: {enabled: false}
