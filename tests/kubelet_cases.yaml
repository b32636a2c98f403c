# What the kubelet 1.34 reports on containerd. `./run test --machine` fails if it no longer does.
running:
  phase: Running
  has a start time: true
  true conditions: [ContainersReady, Initialized, PodReadyToStartContainers, PodScheduled, Ready]
  containers:
    init: terminated Completed 0 startedAt finishedAt ready
    sidecar: running startedAt started ready
    main: running startedAt started ready
succeeded: &ended
  phase: Succeeded
  has a start time: true
  true conditions: [Initialized, PodScheduled]
  containers:
    init: terminated Completed 0 startedAt finishedAt ready
    sidecar: terminated Error 143 startedAt finishedAt
    main: terminated Completed 0 startedAt finishedAt
failed: &failed
  <<: *ended
  phase: Failed
  containers: {main: terminated Error 3 startedAt finishedAt}
past-its-deadline:
  <<: *failed
  reason: DeadlineExceeded
  message: Pod was active on the node longer than the specified deadline
  containers: {main: terminated Error 143 startedAt finishedAt}
deleted:
  <<: *failed
  containers:
    init: terminated Completed 0 startedAt finishedAt ready
    sidecar: terminated Error 143 startedAt finishedAt
    main: terminated Error 143 startedAt finishedAt
killed:
  <<: *failed
  containers: {main: terminated Error 137 startedAt finishedAt}
too-many-gpus:
  <<: *failed
  reason: UnexpectedAdmissionError
  message: "Pod was rejected: Allocate failed due to requested number of devices unavailable for nvidia.com/gpu. Requested: 9, Available: 8, which is unexpected"
  true conditions: []
  containers: {}
not-pulled:
  phase: Pending
  has a start time: true
  true conditions: [Initialized, PodReadyToStartContainers, PodScheduled]
  containers: {main: waiting ImagePullBackOff}
deleted-unpulled:
  <<: *failed
  containers: {main: terminated ContainerStatusUnknown 137}
