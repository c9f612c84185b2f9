self-hosted-runner:
  labels: [nvme]
