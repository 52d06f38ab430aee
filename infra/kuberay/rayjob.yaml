# One sweep on a cluster of its own, which is removed when the sweep ends. For KubeRay 1.6 or later.
# Replace the image, the inputs and the run.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: radioray-sweep
spec:
  # KubeRay retries after any exit status but 0, and a broken input would be as broken on a new cluster.
  entrypoint: radioray sweep s3://archive/2024 --out s3://results/2024 --allow-failed-inputs
  backoffLimit: 3  # If the head or a store is lost, the same command runs on a new cluster, and resumes.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          nodeSelector:
            karpenter.sh/capacity-type: on-demand
          containers:
            - name: ray-head
              image: &image registry.example.org/radioray:cpu
              envFrom: &s3
                - secretRef:
                    name: radioray-s3
                    optional: true
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: spot
        replicas: 1
        minReplicas: 1
        maxReplicas: 32
        rayStartParams:
          object-store-memory: "1073741824"
        template:
          spec:
            nodeSelector:
              karpenter.sh/capacity-type: spot
            containers:
              - name: ray-worker
                image: *image
                envFrom: *s3
                resources:
                  limits: {cpu: "15", memory: 28Gi}
