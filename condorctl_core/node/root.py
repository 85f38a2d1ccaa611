"""What the laptop writes for the root of a task's tree, whose place only the node knows."""

ROOT = "/__condorssh_root__"
