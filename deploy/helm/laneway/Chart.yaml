apiVersion: v2
name: laneway
description: A Laneway fleet, with coordinators, etcd, workers that scale, and a pod for each remote lane
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
