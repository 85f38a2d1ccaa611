# One HTCondor pool. Copy this file to condorctl.yaml or config.yaml, and fill in the login.
# Only `host` is required. A line that starts with "# key:" shows an example, or the default
# where it says so. docs/configuration.md describes every key.

# ---- The login. What is left out comes from ~/.ssh/config and the agent.

# The access point: a host name such as ap.example.org, or an alias from ~/.ssh/config.
host:
username:
# port: 22
# key_file: ~/.ssh/id_ed25519
# known_hosts: ~/.ssh/known_hosts
# ssh_config: ~/.ssh/config

# paramiko (the default), openssh (ControlMaster, Kerberos, hardware keys), or local.
# transport: paramiko

# ---- The access point

# The work folder and the size limit of its store, with their defaults.
# remote_workdir: ~/.condorssh
# store_limit: 20GB

# The size limit of built software and its downloads, on this machine.
# cache_limit: 10GB

# A line to run before HTCondor's tools, and another schedd than the login's own.
# setup_command: module load htcondor
# schedd: schedd@ap.example.org

# ---- The site

# Start from nmrbox, ospool, chtc, cern, desy or igwn. Keys in this file win.
# profile: ospool

# Completes bare machine names.
# host_domain: example.org

# By default, that of the access point.
# required_arch: X86_64

# GPU models, best first, and how long a job waits for the machine picked for it. Defaults.
# gpu_tiers: [H100, A100, L40S, A10, V100, T4]
# gpu_pin: 120s

# How long a slot is kept for the next job of a workflow. Default.
# keep_claim: 5s

# Attributes (+Name = value) and submit commands for every job.
# extra_submit_attributes: {ProjectName: my-project}
# submit_commands: {accounting_group: my.group}

# Attributes for jobs with a GPU.
# gpu_submit_attributes: {WantGPULab: true}

# The site's attribute for a job's runtime: seconds, or the first class that is long enough.
# runtime_attribute: {name: JobLength, classes: {short: 2h, long: 2d}}

# The longest runtime of a job to which no such class applies.
# max_runtime: 72h

# The data per job above which the site wants its staging area used.
# transfer_limit: 1GB

# ---- Jobs

# Folders that nodes read in place.
# shared_paths: [/cvmfs]

# Variables for every job, and shell lines that run first on the node.
# environment: {OMP_PROC_BIND: "true"}
# job_setup: module load gcc

# For a job that names none. Default.
# default_memory: 2GB

# The most that a retry may ask for.
# max_memory: 64GB
# max_disk: 200GB

# Retries after a node's fault, and whether the last attempt streams its output. Defaults.
# node_retries: 3
# stream_last_attempt: true

# Send a few of a rule's jobs first, pack the short ones, and remember what they needed.
# scouts: true

# Files above the threshold are copied to this folder on the access point, and fetched by its URL.
# staging: {folder: /ospool/ap40/data/ada, url: "osdf:///ospool/ap40/data/ada", threshold: 1GB}

# Python for rules without `conda:`: "laptop", or the nodes' own interpreter, such as python3.
# python: laptop

# Whether jobs get a twin of the laptop's conda, pixi or virtual environment.
# twins: true

# Software for shell rules that name none: an environment file, or an image.
# default_conda: envs/tools.yaml
# default_container: docker://debian:13

# How much a job is sent, and sends back, of files that its rule does not declare. 0 sends none.
# undeclared_limit: 500MB

# On Windows, refuse a job whose code or sample sheet has a path that no node understands.
# check_windows_paths: true
