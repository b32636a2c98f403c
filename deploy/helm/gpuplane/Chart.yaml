apiVersion: v2
name: gpuplane
description: A control plane for renting out GPUs on Kubernetes and KubeVirt
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
