# The Center for High Throughput Computing (CHTC), UW-Madison.
# Written from public documentation and not tried on the site. We are not affiliated with it.
# You supply: your access point and your NetID. Connect from campus or the VPN, with Duo.
# The site wants a talk before you use a workflow manager other than DAGMan, and bans rapid
# polling of the queue.

# The access point that your account is on.
host:
username:

# The site documents ControlMaster for reusing a Duo login. On Windows, use paramiko.
transport: openssh

runtime_attribute:
  name: GPUJobLength
  classes: {short: 12h, medium: 24h, long: 7d}
  gpu_jobs_only: true
# For jobs without a GPU.
max_runtime: 72h

# Without it, a job gets none of the shared GPU Lab's cards.
gpu_submit_attributes:
  WantGPULab: true

# Larger files belong in /staging, and reach a job by an osdf:/// or file:/// URL.
transfer_limit: 1GB
# The home quota is given as 20 GB in one place and 40 GB in another.
store_limit: 10GB
