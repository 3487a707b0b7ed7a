apiVersion: v2
name: skillway
description: Skillway routers and workers, on an etcd that you provide
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
