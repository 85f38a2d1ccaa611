"""What the laptop writes for the root of a task's tree, whose place only the node knows."""

ROOT = "/__condorssh_root__"

# The exit code of a job that needs a node which allows namespaces. HTCondor then tries another.
NEEDS_NAMESPACE_CODE = 216
