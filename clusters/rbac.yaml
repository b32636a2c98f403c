# Everything gpuplane may do in a cluster. `gpuplane cluster add` and the Helm chart both read this file.
cluster:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances, kubevirts]
    verbs: [get, list, watch]
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineinstancetypes, virtualmachineclusterinstancetypes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  # For the sizes of other schedulers' groups.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # To start a pod that was made before the gate, on the node that it is given.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
  # RBAC can't limit a create by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: &admission
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: *admission
    resourceNames: [gpuplane, gpuplane-probe, gpuplane-gate, gpuplane-attachment, gpuplane-binding]
    verbs: [get, update, delete]
  # The role that `cluster add` makes owns the rest of the account, so deleting it removes them all.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [gpuplane-agent]
    verbs: [delete]
# In kube-system alone: a bootstrap token for each cloud machine. No Secret can be read.
kube-system:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
