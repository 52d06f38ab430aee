# For Ray's cluster launcher: `ray up infra/aws-cluster.yaml`. docs/clusters.md has the steps.
# Replace the images, and put the cluster in the region of the archive's bucket.
cluster_name: radioray
auth_mode: token
max_workers: 36
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.org/radioray:cpu
  container_name: radioray

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the driver, and no shards.
    node_config:
      InstanceType: m7a.xlarge
      # Ray's default image has CUDA 11, too old a driver for torch. This is AWS's current one, with Docker.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      # Ray's default role can't hand a role to the workers. Make this one, with aws-head-policy.json.
      IamInstanceProfile: {Name: radioray-head}
  spot:
    min_workers: 1
    max_workers: 32
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      # Make this role too, with access to the two buckets.
      IamInstanceProfile: &worker_role {Name: radioray-worker}
  gpu:
    min_workers: 0  # --device cuda needs a GPU to be there when it starts: set this to 1 for that.
    max_workers: 4
    resources: {}
    docker:
      worker_image: registry.example.org/radioray:gpu
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      IamInstanceProfile: *worker_role

# The image has everything. Without this line, the launcher would install its own Ray.
setup_commands: []
head_setup_commands: []

# The dashboard stays on the head's loopback, where `ray dashboard` reaches it through ssh.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-store-memory=1073741824
