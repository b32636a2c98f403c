# A small hoster. The cluster east and the credential cloud exist already.
gpu-classes:
  - name: l40s
    vendor: nvidia
    model: L40S
    mode: Passthrough
    resource_name: nvidia.com/AD102GL_L40S
    price_per_gpu_hour: 1.10
  - name: h100
    vendor: nvidia
    model: H100
    mode: container
    resource_name: nvidia.com/gpu
    memory_mib: "81920"
    node_selector:
      example.com/rack: 010
      weight: 5
    tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoExecute
        tolerationSeconds: 300

tenants:
  - name: no
    parent: acme
    external_id: 007
  - name: acme
    external_id: Müller & Söhne
    vgpu_entitled: true

namespaces:
  - tenant: acme
    cluster: east
    name: training

quotas:
  - tenant: acme
    limit: 16
  - tenant: no
    gpu_class: l40s
    limit: 2

prices:
  - tenant: acme
    gpu_class: h100
    price_per_gpu_hour: 2.45

worker-pools:
  - name: render
    tenant: acme
    namespace: training
    image: example.com/render:1.10
    replicas: 2
    gpu_class: h100
    args: [--scale, 1.50]
    env:
      API_KEY: hunter2
    template:
      resources:
        requests: {cpu: 4, memory: 16Gi}

machine-pools:
  - name: burst
    cluster: east
    credential: cloud
    region: tor1
    instance_type: gpu-h100x8-640gb
    image: gpu-h100x8-base
    gpu_class: h100
    max_replicas: 3
    volumes:
      - {size_gib: 500, mount_path: /data}
