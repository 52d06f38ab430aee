# An autoscaling cluster for KubeRay 1.6 or later: spot CPU workers, and GPU workers. docs/clusters.md has the steps.
# Replace the two images. The node selectors are Karpenter's; on GKE, use cloud.google.com/gke-spot: "true".
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: radioray
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token  # KubeRay keeps it in a Secret of the cluster's name.
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 120
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # The head runs the driver, and no shards. Keep it off spot nodes.
    template:
      spec:
        nodeSelector:
          karpenter.sh/capacity-type: on-demand
        containers:
          - name: ray-head
            image: registry.example.org/radioray:cpu
            envFrom: &s3
              - secretRef:
                  name: radioray-s3  # AWS_* variables; leave it out where pods have a role.
                  optional: true
            resources:
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: spot
      replicas: 1
      minReplicas: 1
      maxReplicas: 32
      rayStartParams:
        object-store-memory: "1073741824"  # Pixels never pass through it.
      template:
        spec:
          nodeSelector:
            karpenter.sh/capacity-type: spot
          containers:
            - name: ray-worker
              image: registry.example.org/radioray:cpu
              envFrom: *s3
              resources:
                limits: {cpu: "15", memory: 28Gi}
    - groupName: gpu
      # --device cuda needs a GPU to be there when it starts: set both of these to 1 for that.
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams:
        object-store-memory: "1073741824"
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: registry.example.org/radioray:gpu
              envFrom: *s3
              resources:
                limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
